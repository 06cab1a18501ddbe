/* A stream is a list of objects. Those that are blocks hold events, or describe their kinds. */
#include "user/runtimes/dotnet/nettrace.h"

#include "base/memory.h"
#include "base/text.h"
#include "user/runtimes/dotnet/utf16.h"

#define SIGNATURE "Nettrace\x14\0\0\0!FastSerialization.1"

enum {
    OBJECT_LIMIT = 16 << 20,
    KIND_LIMIT = 1 << 16,
    NAME_LIMIT = 1024,
    LARGEST_METHOD = 16 << 20,
    BEGIN_OBJECT = 5,
    TYPE_HEAD_SIZE = 10,
    TRACE_SIZE = 48,
    COMPRESSED_HEADERS = 1,
    /* The runtime's MethodLoadVerbose, and the rundown's MethodDCEndVerbose. */
    METHOD_LOADED = 143,
    METHOD_PRESENT = 144,
};

/* Which fields an event's header has. The others are as in the event before. */
enum header_flags {
    HAS_KIND = 1,
    HAS_SEQUENCE = 2,
    HAS_THREAD = 4,
    HAS_STACK = 8,
    HAS_ACTIVITY = 16,
    HAS_RELATED_ACTIVITY = 32,
    HAS_SIZE = 128,
};

static void read_kind(struct nettrace *stream, struct reader payload)
{
    char provider[64];
    uint32_t kind = reader_u32(&payload);
    utf16_read(&payload, provider, sizeof(provider));
    uint32_t event = reader_u32(&payload);
    while (arrlenu(stream->is_method_event) <= kind && kind < KIND_LIMIT)
        arrput(stream->is_method_event, false);
    if (kind < KIND_LIMIT)
        stream->is_method_event[kind] =
            text_starts_with(provider, "Microsoft-Windows-DotNETRuntime") &&
            event == (strstr(provider, "Rundown") ? METHOD_PRESENT : METHOD_LOADED);
}

/* Type arguments are left out, so that the instances of a generic method count as one. */
static void strip_arguments(char *type)
{
    int depth = 0;
    char *end = type;
    for (const char *at = type; *at; at++) {
        depth += *at == '[';
        if (!depth)
            *end++ = *at;
        depth -= depth && *at == ']';
    }
    *end = '\0';
}

static void read_method(struct reader payload, struct name_table *names)
{
    char type[NAME_LIMIT], method[NAME_LIMIT];
    reader_bytes(&payload, 16);
    uint64_t start = reader_u64(&payload);
    uint32_t size = reader_u32(&payload);
    reader_bytes(&payload, 8);
    utf16_read(&payload, type, sizeof(type));
    utf16_read(&payload, method, sizeof(method));
    strip_arguments(type);
    SCOPED_MEMORY char *name = string_format("%s%s%s", type, *type ? "." : "", method);
    if (!payload.failed && size <= LARGEST_METHOD)
        name_table_add(names, start, size, name);
}

/* `names` is NULL for a block that describes kinds of events. */
static void read_block(struct nettrace *stream, struct reader block, struct name_table *names)
{
    struct reader header = block;
    block = reader_from(block, reader_u16(&header));
    stream->has_ended |= !(reader_u16(&header) & COMPRESSED_HEADERS);
    for (uint64_t kind = 0, size = 0; reader_left(&block) && !stream->has_ended;) {
        uint8_t flags = reader_u8(&block);
        kind = flags & HAS_KIND ? reader_uleb(&block) : kind;
        /* The last of these numbers is the time. */
        for (int count = (flags & HAS_SEQUENCE ? 3 : 0) + !!(flags & HAS_THREAD) +
                         !!(flags & HAS_STACK) + 1;
             count; count--)
            reader_uleb(&block);
        reader_bytes(&block, 16 * (!!(flags & HAS_ACTIVITY) + !!(flags & HAS_RELATED_ACTIVITY)));
        size = flags & HAS_SIZE ? reader_uleb(&block) : size;
        struct reader payload = reader_slice(&block, size);
        if (!names)
            read_kind(stream, payload);
        else if (kind < arrlenu(stream->is_method_event) && stream->is_method_event[kind])
            read_method(payload, names);
    }
}

static bool is_named(struct reader type, const char *name)
{
    return reader_left(&type) == strlen(name) && memcmp(type.at, name, strlen(name)) == 0;
}

/* Returns how many bytes it has used, which is none until the whole object has come. */
static size_t read_object(struct nettrace *stream, struct reader data, struct name_table *names)
{
    const uint8_t *start = data.at;
    if (!stream->consumed) {
        const uint8_t *signature = reader_bytes(&data, sizeof(SIGNATURE) - 1);
        stream->has_ended = signature && memcmp(signature, SIGNATURE, sizeof(SIGNATURE) - 1) != 0;
        return signature ? data.at - start : 0;
    }
    stream->has_ended = reader_u8(&data) != BEGIN_OBJECT;
    reader_bytes(&data, TYPE_HEAD_SIZE);
    struct reader type = reader_slice(&data, reader_u32(&data));
    reader_u8(&data);
    uint32_t size = TRACE_SIZE;
    if (!is_named(type, "Trace")) {
        size = reader_u32(&data);
        reader_bytes(&data, -(stream->consumed + (data.at - start)) % 4);
    }
    struct reader content = reader_slice(&data, size);
    reader_u8(&data);
    if (data.failed)
        return 0;
    if (is_named(type, "MetadataBlock") || is_named(type, "EventBlock"))
        read_block(stream, content, is_named(type, "EventBlock") ? names : NULL);
    return data.at - start;
}

void nettrace_feed(struct nettrace *stream, const void *bytes, size_t size,
                   struct name_table *names)
{
    if (stream->has_ended || !size)
        return;
    memcpy(arraddnptr(stream->pending, size), bytes, size);
    struct reader rest = reader_make(stream->pending, arrlenu(stream->pending));
    for (size_t used = 1; used && reader_left(&rest) && !stream->has_ended;
         stream->consumed += used)
        reader_bytes(&rest, used = read_object(stream, rest, names));
    arrdeln(stream->pending, 0, (size_t)(rest.at - stream->pending));
    stream->has_ended |= arrlenu(stream->pending) > OBJECT_LIMIT;
}

void nettrace_deinit(struct nettrace *stream)
{
    arrfree(stream->pending);
    arrfree(stream->is_method_event);
}
