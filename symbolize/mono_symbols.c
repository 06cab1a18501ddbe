/* Reads the .mdb files that Mono's C# compiler writes, whose line tables resemble DWARF's. */
#include "base/memory.h"
#include "symbolize/managed_lines.h"

#define MDB_MAGIC UINT64_C(0x45e82623fd7fa614)

enum {
    MDB_VERSION = 50,
    HIDDEN_LINE = 0xfeefee,
};

/* The 32-bit fields that follow the assembly's MVID. */
enum header_field {
    SOURCE_COUNT = 6,
    SOURCE_TABLE = 7,
    METHOD_COUNT = 9,
    METHOD_TABLE = 10,
    LINE_BASE = 16,
    LINE_RANGE = 17,
    OPCODE_BASE = 18,
    FIELD_COUNT,
};

enum opcode {
    EXTENDED = 0,
    COPY = 1,
    ADVANCE_OFFSET = 2,
    ADVANCE_LINE = 3,
    SET_FILE = 4,
    ADVANCE_OFFSET_BY_MOST = 8,
    EXTENDED_END = 1,
    EXTENDED_TOGGLE_HIDDEN = 0x40,
};

struct symbols {
    struct managed_lines *lines;
    struct reader data;
    uint32_t header[FIELD_COUNT];
    size_t budget; /* of opcodes: any number of methods may share one long table */
};

static bool read_source(struct symbols *symbols, struct reader *table)
{
    if (reader_u32(table) != arrlenu(symbols->lines->files) + 1)
        return false;
    struct reader entry = reader_from(symbols->data, reader_u32(table));
    struct reader name = reader_slice(&entry, reader_uleb(&entry));
    if (entry.failed || reader_left(&name) >= MANAGED_PATH_LIMIT)
        return false;
    SCOPED_MEMORY char *path = string_format("%.*s", (int)reader_left(&name), name.at);
    return managed_lines_add_file(symbols->lines, path);
}

static bool read_line_table(struct symbols *symbols, uint32_t method, struct reader table)
{
    uint32_t base = symbols->header[OPCODE_BASE], range = symbols->header[LINE_RANGE];
    struct sequence_point state = {.line = 1};
    for (bool is_hidden = false; !table.failed && symbols->budget--;) {
        uint8_t opcode = reader_u8(&table);
        if (opcode == EXTENDED) {
            struct reader extended = reader_slice(&table, reader_u8(&table));
            uint8_t kind = reader_u8(&extended);
            if (kind == EXTENDED_END)
                return true;
            is_hidden ^= kind == EXTENDED_TOGGLE_HIDDEN;
        } else if (opcode >= base) {
            state.offset += (opcode - base) / range;
            state.line += symbols->header[LINE_BASE] + (opcode - base) % range;
        } else if (opcode == ADVANCE_OFFSET) {
            state.offset += reader_uleb(&table);
        } else if (opcode == ADVANCE_LINE) {
            state.line += reader_uleb(&table);
        } else if (opcode == SET_FILE) {
            state.file = reader_uleb(&table) - 1;
        } else if (opcode == ADVANCE_OFFSET_BY_MOST) {
            state.offset += (UINT8_MAX - base) / range;
        } else if (opcode != COPY) {
            return false;
        }
        struct sequence_point point = state;
        if (is_hidden || point.line == HIDDEN_LINE)
            point.line = 0;
        if ((opcode == COPY || opcode >= base) &&
            !managed_lines_add_point(symbols->lines, method, point))
            return false;
    }
    return false;
}

static bool read_method(struct symbols *symbols, struct reader *table, uint32_t method_count)
{
    uint32_t method = reader_u32(table) - METHOD_TOKEN_BASE;
    reader_u32(table);
    uint32_t position = reader_u32(table);
    return !table->failed && method <= method_count &&
           (!position || read_line_table(symbols, method, reader_from(symbols->data, position)));
}

const char *mono_symbols_read(struct managed_lines *lines, const struct assembly *assembly,
                              struct reader data)
{
    struct symbols symbols = {lines, data, .budget = 4 * (size_t)MANAGED_POINT_LIMIT};
    if (reader_u64(&data) != MDB_MAGIC || reader_u64(&data) != MDB_VERSION)
        return LINES_DAMAGED;
    const uint8_t *version_id = reader_bytes(&data, GUID_SIZE);
    for (int field = 0; field < FIELD_COUNT; field++)
        symbols.header[field] = reader_u32(&data);
    if (data.failed || !symbols.header[LINE_RANGE] || !symbols.header[OPCODE_BASE])
        return LINES_DAMAGED;
    if (memcmp(version_id, assembly->version_id, GUID_SIZE) != 0)
        return LINES_OF_OTHER_BUILD;

    struct reader table = reader_from(symbols.data, symbols.header[SOURCE_TABLE]);
    for (uint32_t index = 0; index < symbols.header[SOURCE_COUNT]; index++)
        if (!read_source(&symbols, &table))
            return LINES_DAMAGED;
    table = reader_from(symbols.data, symbols.header[METHOD_TABLE]);
    for (uint32_t index = 0; index < symbols.header[METHOD_COUNT]; index++)
        if (!read_method(&symbols, &table, assembly_method_count(assembly)))
            return symbols.budget == SIZE_MAX ? LINES_OVER_LIMIT : LINES_DAMAGED;
    return NULL;
}
