/* The text of source files and patches. */
#include "user/reports/source.h"

#include <nettle/md5.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    TAB_WIDTH = 8,
};

bool source_read(struct source *source, int descriptor)
{
    source->text = file_read(descriptor, SOURCE_SIZE_LIMIT, &source->size);
    return source->text;
}

void source_split(struct source *source)
{
    if (source->lines)
        return;
    char *at = source->text, *end = at + source->size;
    if (text_starts_with(at, BYTE_ORDER_MARK))
        at += strlen(BYTE_ORDER_MARK);
    /* As compilers do, take carriage returns for the endings of a file that has no others. */
    char ending = memchr(at, '\n', end - at) ? '\n' : '\r';
    while (at < end) {
        arrput(source->lines, at);
        char *stop = memchr(at, ending, end - at) ?: end;
        if (stop > at && stop[-1] == '\r')
            stop[-1] = '\0';
        *stop = '\0';
        at = stop + 1;
    }
}

static bool digest_is(struct md5_ctx *digest, const uint8_t *checksum)
{
    uint8_t found[CHECKSUM_SIZE];
    md5_digest(digest, sizeof(found), found);
    return memcmp(found, checksum, sizeof(found)) == 0;
}

static void digest_text(struct md5_ctx *digest, const char *text)
{
    md5_update(digest, strlen(text), (const uint8_t *)text);
}

/* A checkout on another system has the same lines in other bytes. */
static bool has_checksum(struct source *source, const uint8_t *checksum)
{
    struct md5_ctx digest;
    md5_init(&digest);
    md5_update(&digest, source->size, (const uint8_t *)source->text);
    if (digest_is(&digest, checksum))
        return true;

    static const struct {
        const char *start, *ending;
    } forms[] = {{"", "\n"}, {"", "\r\n"}, {BYTE_ORDER_MARK, "\n"}, {BYTE_ORDER_MARK, "\r\n"}};
    source_split(source);
    for (size_t form = 0; form < COUNT_OF(forms); form++) {
        digest_text(&digest, forms[form].start);
        array_each(line, source->lines) {
            digest_text(&digest, line > source->lines ? forms[form].ending : "");
            digest_text(&digest, *line);
        }
        struct md5_ctx unended = digest;
        digest_text(&digest, forms[form].ending);
        if (digest_is(&digest, checksum) || digest_is(&unended, checksum))
            return true;
    }
    return false;
}

enum source_status source_load(struct source *source, const char *path,
                               const struct layout_file *version)
{
    SCOPED_DESCRIPTOR int descriptor = source_open(path);
    if (descriptor < 0 || !source_read(source, descriptor))
        return SOURCE_MISSING;
    if (!version->has_checksum)
        return SOURCE_UNVERIFIED;
    return has_checksum(source, version->checksum) ? SOURCE_SAME : SOURCE_CHANGED;
}

bool source_reload(struct source *source, const char *path, enum source_status status)
{
    if (!source_is_usable(status) ||
        source_load(source, path, &(struct layout_file){0}) == SOURCE_MISSING)
        return false;
    source_split(source);
    return true;
}

const char *source_status_name(enum source_status status)
{
    return (const char *[]){"missing", "changed", "unverified", "same"}[status];
}

char *source_line_printable(const char *line)
{
    if (!strpbrk(line, "\t\f"))
        return text_printable(line);
    SCOPED_ARRAY char *expanded = NULL;
    for (; *line; line++) {
        do
            arrput(expanded, *line == '\t' || *line == '\f' ? ' ' : *line);
        while (*line == '\t' && arrlenu(expanded) % TAB_WIDTH);
    }
    arrput(expanded, '\0');
    return text_printable(expanded);
}

void source_deinit(struct source *source)
{
    free(source->text);
    arrfree(source->lines);
}
