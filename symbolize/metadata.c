/* Finds the streams of metadata, and works out how wide each column of each table is. */
#include "symbolize/metadata.h"

#define BIT(table) (UINT64_C(1) << (table))

enum {
    ROOT_SIGNATURE = 0x424a5342,
    PDB_ID_AND_ENTRY_POINT_SIZE = 24,
    EXTRA_DATA = 0x40,
    NAME_LIMIT = 1024,
};

/* A column is one of these, or ROW(table) for an index into one table. */
enum column_type {
    END,
    U16,
    U32,
    STRING,
    GUID,
    BLOB,
    ANY_TYPE,
    HAS_CONSTANT,
    HAS_ATTRIBUTE,
    HAS_MARSHAL,
    HAS_SECURITY,
    MEMBER_PARENT,
    HAS_SEMANTICS,
    ANY_METHOD,
    FORWARDED,
    IMPLEMENTATION,
    ATTRIBUTE_TYPE,
    SCOPE,
    TYPE_OR_METHOD,
    FIRST_ROW_TYPE,
};
#define ROW(table) (FIRST_ROW_TYPE + (table))

/* An index that spends some of its bits on choosing among tables. */
static const struct {
    uint8_t tag_bits;
    uint64_t tables;
} coded[FIRST_ROW_TYPE] = {
    [ANY_TYPE] = {2, BIT(0x01) | BIT(0x02) | BIT(0x1b)},
    [HAS_CONSTANT] = {2, BIT(0x04) | BIT(0x08) | BIT(0x17)},
    [HAS_ATTRIBUTE] = {5, BIT(0x00) | BIT(0x01) | BIT(0x02) | BIT(0x04) | BIT(0x06) | BIT(0x08) |
                              BIT(0x09) | BIT(0x0a) | BIT(0x0e) | BIT(0x11) | BIT(0x14) |
                              BIT(0x17) | BIT(0x1a) | BIT(0x1b) | BIT(0x20) | BIT(0x23) |
                              BIT(0x26) | BIT(0x27) | BIT(0x28) | BIT(0x2a) | BIT(0x2b) |
                              BIT(0x2c)},
    [HAS_MARSHAL] = {1, BIT(0x04) | BIT(0x08)},
    [HAS_SECURITY] = {2, BIT(0x02) | BIT(0x06) | BIT(0x20)},
    [MEMBER_PARENT] = {3, BIT(0x01) | BIT(0x02) | BIT(0x06) | BIT(0x1a) | BIT(0x1b)},
    [HAS_SEMANTICS] = {1, BIT(0x14) | BIT(0x17)},
    [ANY_METHOD] = {1, BIT(0x06) | BIT(0x0a)},
    [FORWARDED] = {1, BIT(0x04) | BIT(0x06)},
    [IMPLEMENTATION] = {2, BIT(0x23) | BIT(0x26) | BIT(0x27)},
    [ATTRIBUTE_TYPE] = {3, BIT(0x06) | BIT(0x0a)},
    [SCOPE] = {2, BIT(0x00) | BIT(0x01) | BIT(0x1a) | BIT(0x23)},
    [TYPE_OR_METHOD] = {1, BIT(0x02) | BIT(0x06)},
};

/* Every table up to the last that is read, since each begins where the one before it ends. */
static const uint8_t schemas[TABLE_STATE_MACHINE + 1][METADATA_COLUMN_LIMIT] = {
    [0x00] = {U16, STRING, GUID, GUID, GUID},
    [0x01] = {SCOPE, STRING, STRING},
    [0x02] = {U32, STRING, STRING, ANY_TYPE, ROW(0x04), ROW(0x06)},
    [0x04] = {U16, STRING, BLOB},
    [0x06] = {U32, U16, U16, STRING, BLOB, ROW(0x08)},
    [0x08] = {U16, U16, STRING},
    [0x09] = {ROW(0x02), ANY_TYPE},
    [0x0a] = {MEMBER_PARENT, STRING, BLOB},
    [0x0b] = {U16, HAS_CONSTANT, BLOB},
    [0x0c] = {HAS_ATTRIBUTE, ATTRIBUTE_TYPE, BLOB},
    [0x0d] = {HAS_MARSHAL, BLOB},
    [0x0e] = {U16, HAS_SECURITY, BLOB},
    [0x0f] = {U16, U32, ROW(0x02)},
    [0x10] = {U32, ROW(0x04)},
    [0x11] = {BLOB},
    [0x12] = {ROW(0x02), ROW(0x14)},
    [0x14] = {U16, STRING, ANY_TYPE},
    [0x15] = {ROW(0x02), ROW(0x17)},
    [0x17] = {U16, STRING, BLOB},
    [0x18] = {U16, ROW(0x06), HAS_SEMANTICS},
    [0x19] = {ROW(0x02), ANY_METHOD, ANY_METHOD},
    [0x1a] = {STRING},
    [0x1b] = {BLOB},
    [0x1c] = {U16, FORWARDED, STRING, ROW(0x1a)},
    [0x1d] = {U32, ROW(0x04)},
    [0x1e] = {U32, U32},
    [0x1f] = {U32},
    [0x20] = {U32, U16, U16, U16, U16, U32, BLOB, STRING, STRING},
    [0x21] = {U32},
    [0x22] = {U32, U32, U32},
    [0x23] = {U16, U16, U16, U16, U32, BLOB, STRING, STRING, BLOB},
    [0x24] = {U32, ROW(0x23)},
    [0x25] = {U32, U32, U32, ROW(0x23)},
    [0x26] = {U32, STRING, BLOB},
    [0x27] = {U32, U32, STRING, STRING, IMPLEMENTATION},
    [0x28] = {U32, U32, STRING, IMPLEMENTATION},
    [0x29] = {ROW(0x02), ROW(0x02)},
    [0x2a] = {U16, U16, TYPE_OR_METHOD, STRING},
    [0x2b] = {ANY_METHOD, BLOB},
    [0x2c] = {ROW(0x2a), ANY_TYPE},
    [0x30] = {BLOB, GUID, BLOB, GUID},
    [0x31] = {ROW(0x30), BLOB},
    [0x32] = {ROW(0x06), ROW(0x35), ROW(0x33), ROW(0x34), U32, U32},
    [0x33] = {U16, U16, STRING},
    [0x34] = {STRING, BLOB},
    [0x35] = {ROW(0x35), BLOB},
    [0x36] = {ROW(0x06), ROW(0x06)},
};

static uint8_t width_of(uint8_t type, uint8_t wide_heaps, const uint32_t *row_counts)
{
    if (type <= U32)
        return type * 2;
    if (type <= BLOB)
        return wide_heaps >> (type - STRING) & 1 ? 4 : 2;
    if (type >= FIRST_ROW_TYPE)
        return row_counts[type - FIRST_ROW_TYPE] > UINT16_MAX ? 4 : 2;
    for (int table = 0; table < TABLE_COUNT; table++)
        if ((coded[type].tables & BIT(table)) && row_counts[table] >> (16 - coded[type].tag_bits))
            return 4;
    return 2;
}

static void read_row_counts(struct reader *data, uint64_t present, uint32_t *row_counts)
{
    for (int table = 0; table < TABLE_COUNT; table++)
        if ((present & BIT(table)) && (row_counts[table] = reader_u32(data)) > TOKEN_ROW_MASK)
            reader_fail(data);
}

static bool read_tables(struct metadata *metadata, struct reader data)
{
    uint32_t row_counts[TABLE_COUNT] = {0};
    /* A PDB's indexes are as wide as its assembly's tables need. */
    struct reader foreign = reader_from(metadata->pdb, PDB_ID_AND_ENTRY_POINT_SIZE);
    read_row_counts(&foreign, reader_u64(&foreign), row_counts);

    reader_bytes(&data, 6);
    uint8_t wide_heaps = reader_u16(&data);
    uint64_t present = reader_u64(&data);
    reader_u64(&data);
    read_row_counts(&data, present, row_counts);
    reader_bytes(&data, wide_heaps & EXTRA_DATA ? 4 : 0);
    for (int table = 0; table <= TABLE_STATE_MACHINE; table++) {
        if (!(present & BIT(table)) || !row_counts[table])
            continue;
        if (schemas[table][0] == END)
            return false;
        uint8_t *starts = metadata->tables[table].starts;
        for (int column = 0; column < METADATA_COLUMN_LIMIT; column++)
            starts[column + 1] =
                starts[column] + width_of(schemas[table][column], wide_heaps, row_counts);
        metadata->tables[table].row_count = row_counts[table];
        metadata->tables[table].rows =
            reader_slice(&data, (uint64_t)row_counts[table] * starts[METADATA_COLUMN_LIMIT]);
    }
    return !data.failed;
}

bool metadata_init(struct metadata *metadata, struct reader data)
{
    *metadata = (struct metadata){0};
    struct reader root = data, tables = {.failed = true};
    if (reader_u32(&root) != ROOT_SIGNATURE)
        return false;
    reader_u64(&root);
    reader_bytes(&root, reader_u32(&root));
    reader_u16(&root);
    for (uint16_t count = reader_u16(&root); count && !root.failed; count--) {
        struct reader rest = reader_from(data, reader_u32(&root));
        struct reader stream = reader_slice(&rest, reader_u32(&root));
        const char *name = reader_string(&root);
        reader_bytes(&root, 3 - strlen(name) % 4);
        if (stream.failed)
            return false;
        if (strcmp(name, "#~") == 0 || strcmp(name, "#-") == 0)
            tables = stream;
        else if (strcmp(name, "#Strings") == 0)
            metadata->strings = stream;
        else if (strcmp(name, "#Blob") == 0)
            metadata->blobs = stream;
        else if (strcmp(name, "#GUID") == 0)
            metadata->guids = stream;
        else if (strcmp(name, "#Pdb") == 0)
            metadata->pdb = stream;
    }
    return !root.failed && read_tables(metadata, tables);
}

uint32_t metadata_cell(const struct metadata *metadata, enum metadata_table table, uint32_t row,
                       enum metadata_column column)
{
    const uint8_t *starts = metadata->tables[table].starts;
    struct reader cell =
        reader_from(metadata->tables[table].rows,
                    (uint64_t)(row - 1) * starts[METADATA_COLUMN_LIMIT] + starts[column]);
    return reader_unsigned(&cell, starts[column + 1] - starts[column]);
}

const char *metadata_string(const struct metadata *metadata, enum metadata_table table,
                            uint32_t row, enum metadata_column column)
{
    struct reader text =
        reader_from(metadata->strings, metadata_cell(metadata, table, row, column));
    if (reader_left(&text) > NAME_LIMIT)
        text = reader_slice(&text, NAME_LIMIT);
    return reader_string(&text);
}

struct reader metadata_blob(const struct metadata *metadata, uint32_t index)
{
    struct reader heap = reader_from(metadata->blobs, index);
    uint32_t size = metadata_read_unsigned(&heap);
    return heap.failed ? heap : reader_slice(&heap, size);
}

const char *metadata_member_name(const struct metadata *metadata, uint32_t token)
{
    enum metadata_table table = token >> TOKEN_TABLE_SHIFT;
    if (table != TABLE_FIELD && table != TABLE_METHOD && table != TABLE_MEMBER_REF)
        return "";
    return metadata_string(metadata, table, token & TOKEN_ROW_MASK,
                           table == TABLE_METHOD ? METHOD_NAME : MEMBER_NAME);
}

/* Big-endian, with the length in the top bits. Tells how many bits the value has. */
static uint32_t read_compressed(struct reader *reader, unsigned *bits)
{
    uint32_t value = reader_u8(reader);
    unsigned more = value < 0x80 ? 0 : value < 0xc0 ? 1 : 3;
    if (value >= 0xe0)
        reader_fail(reader);
    *bits = (const unsigned[]){7, 14, 0, 29}[more];
    while (more--)
        value = value << 8 | reader_u8(reader);
    return reader->failed ? 0 : value & ((1U << *bits) - 1);
}

uint32_t metadata_read_unsigned(struct reader *reader)
{
    return read_compressed(reader, &(unsigned){0});
}

int32_t metadata_read_signed(struct reader *reader)
{
    unsigned bits;
    uint32_t rotated = read_compressed(reader, &bits);
    return (int32_t)(rotated >> 1) - (int32_t)((rotated & 1) << (bits - 1));
}
