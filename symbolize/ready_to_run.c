/* Reads the inlining sections of a ReadyToRun image: hash tables of an inlinee and its inliners. */
#include "symbolize/ready_to_run.h"

#include "base/memory.h"

enum {
    SIGNATURE = 0x525452,
    SPANS_ASSEMBLIES = 0x40,
    OLDER_SECTION = 114,
    NEWER_SECTION = 119,
    NUMBER_LIMIT = 1 << 23,
    /* In the newer section's inlinees. "Imported" is from outside what was compiled together. */
    IS_IMPORTED = 1,
    HAS_IMPORTED_INLINERS = 2,
};

struct parser {
    struct inlining_record *record;
    bool is_newer;
    size_t budget; /* any number of entries may share one long list */
};

/* As many low bits of the first byte are set as further bytes follow. */
static int64_t read_number(struct reader *reader, bool is_signed)
{
    struct reader first = *reader;
    size_t size = __builtin_ctz(~reader_u8(&first)) + 1;
    if (size > 5)
        reader_fail(reader);
    int64_t bits = is_signed ? reader_signed(reader, size) : (int64_t)reader_unsigned(reader, size);
    return bits >> (size < 5 ? size : 8);
}

/* Takes one of the `left` numbers of an entry. */
static uint32_t next_number(struct parser *parser, struct reader *entry, int64_t *left)
{
    if ((*left)-- <= 0 || !parser->budget)
        reader_fail(entry);
    parser->budget -= parser->budget > 0;
    return read_number(entry, false);
}

/* The low bit may say that the index of a module follows. Modules are not told apart here. */
static uint32_t next_row(struct parser *parser, struct reader *entry, int64_t *left)
{
    uint32_t number = next_number(parser, entry, left);
    if (parser->is_newer && !parser->record->spans_assemblies)
        return number;
    if (number & 1)
        next_number(parser, entry, left);
    return number >> 1;
}

static bool read_entry(struct parser *parser, struct reader entry)
{
    int64_t left = read_number(&entry, false);
    struct inlining pair = {0};
    if (parser->is_newer) {
        uint32_t number = next_number(parser, &entry, &left);
        if (number & IS_IMPORTED)
            return !entry.failed;
        pair.inlinee = number >> 2;
        if (parser->record->spans_assemblies)
            next_number(parser, &entry, &left);
        uint32_t imported = number & HAS_IMPORTED_INLINERS ? next_number(parser, &entry, &left) : 0;
        while (imported-- && !entry.failed)
            next_number(parser, &entry, &left);
    } else {
        pair.inlinee = next_row(parser, &entry, &left);
    }
    while (left > 0 && !entry.failed) {
        pair.inliner += next_row(parser, &entry, &left);
        arrput(parser->record->pairs, pair);
    }
    return !entry.failed;
}

static bool read_section(struct parser *parser, const struct reader section)
{
    struct reader table = section;
    uint8_t header = reader_u8(&table);
    size_t index_size = 1 << (header & 3);
    struct reader first = table, last = reader_from(table, index_size << (header >> 2 & 31));
    struct reader buckets = reader_from(reader_slice(&table, reader_unsigned(&last, index_size)),
                                        reader_unsigned(&first, index_size));
    while (reader_left(&buckets)) {
        reader_u8(&buckets); /* a part of the hash */
        int64_t position = buckets.at - section.at;
        position += read_number(&buckets, true);
        if (!read_entry(parser, reader_from(section, position)))
            return false;
    }
    return !buckets.failed && !last.failed;
}

bool ready_to_run_read_inlining(const struct assembly *assembly, struct inlining_record *record)
{
    struct reader header = assembly->native_header;
    if (reader_u32(&header) != SIGNATURE)
        reader_fail(&header);
    reader_u32(&header);
    *record = (struct inlining_record){.spans_assemblies = reader_u32(&header) & SPANS_ASSEMBLIES};
    struct parser parser = {record, .budget = NUMBER_LIMIT};
    bool is_found = false;
    for (uint32_t count = reader_u32(&header); count && !header.failed; count--) {
        uint32_t type = reader_u32(&header);
        struct reader directory = reader_slice(&header, 8);
        if (type != OLDER_SECTION && type != NEWER_SECTION)
            continue;
        parser.is_newer = type == NEWER_SECTION;
        is_found = true;
        if (!read_section(&parser, assembly_read_directory(assembly, directory)))
            return false;
    }
    return is_found;
}
