/* Reads the documents, sequence points and state machines of a portable PDB. */
#include "base/memory.h"
#include "symbolize/managed_lines.h"

#define WINDOWS_PDB_SIGNATURE "Microsoft C/C++ MSF"

/* A name is a separator and a list of blobs, so that documents can share their folders. */
static bool read_document(struct managed_lines *lines, const struct metadata *pdb, uint32_t row)
{
    struct reader parts =
        metadata_blob(pdb, metadata_cell(pdb, TABLE_DOCUMENT, row, DOCUMENT_NAME));
    char path[MANAGED_PATH_LIMIT], separator = (char)reader_u8(&parts);
    size_t length = 0;
    if (reader_left(&parts) > sizeof(path))
        return false;
    while (reader_left(&parts)) {
        struct reader part = metadata_blob(pdb, metadata_read_unsigned(&parts));
        if (part.failed || length + reader_left(&part) + 2 > sizeof(path))
            return false;
        memcpy(path + length, part.at, reader_left(&part));
        length += reader_left(&part);
        if (separator && reader_left(&parts))
            path[length++] = separator;
    }
    path[length] = '\0';
    return !parts.failed && managed_lines_add_file(lines, path);
}

/* `budget` counts records, because any number of methods may share one long blob. */
static bool read_points(struct managed_lines *lines, const struct metadata *pdb, uint32_t method,
                        size_t *budget)
{
    uint32_t index = metadata_cell(pdb, TABLE_METHOD_DEBUG, method, METHOD_DEBUG_POINTS);
    if (!index)
        return true;
    struct reader data = metadata_blob(pdb, index);
    metadata_read_unsigned(&data); /* the signature of the locals */
    uint32_t document = metadata_cell(pdb, TABLE_METHOD_DEBUG, method, METHOD_DEBUG_DOCUMENT)
                            ?: metadata_read_unsigned(&data);
    uint32_t offset = 0, line = 0;
    for (bool is_first = true, has_line = false; reader_left(&data); is_first = false) {
        if (!(*budget)--)
            return false;
        uint32_t step = metadata_read_unsigned(&data);
        if (!step && !is_first) {
            document = metadata_read_unsigned(&data);
            continue;
        }
        offset += step;
        /* The columns are read only to get past them, so their sign does not matter. */
        uint32_t line_span = metadata_read_unsigned(&data);
        bool is_visible = metadata_read_unsigned(&data) || line_span;
        if (is_visible) {
            line += take(has_line, true) ? (uint32_t)metadata_read_signed(&data)
                                         : metadata_read_unsigned(&data);
            metadata_read_unsigned(&data);
        }
        struct sequence_point point = {offset, document - 1, is_visible ? line : 0};
        if (!managed_lines_add_point(lines, method, point))
            return false;
    }
    return !data.failed;
}

static bool read_state_machines(struct managed_lines *lines, const struct metadata *pdb,
                                uint32_t method_count)
{
    for (uint32_t row = 1; row <= pdb->tables[TABLE_STATE_MACHINE].row_count; row++) {
        uint32_t move_next = metadata_cell(pdb, TABLE_STATE_MACHINE, row, STATE_MACHINE_MOVE_NEXT);
        uint32_t kickoff = metadata_cell(pdb, TABLE_STATE_MACHINE, row, STATE_MACHINE_KICKOFF);
        if (move_next > method_count || kickoff > method_count)
            return false;
        lines->methods[move_next].kickoff = kickoff;
    }
    return true;
}

const char *portable_pdb_read(struct managed_lines *lines, const struct assembly *assembly,
                              struct reader data)
{
    struct reader start = data;
    const uint8_t *signature = reader_bytes(&start, strlen(WINDOWS_PDB_SIGNATURE));
    if (signature && memcmp(signature, WINDOWS_PDB_SIGNATURE, strlen(WINDOWS_PDB_SIGNATURE)) == 0)
        return "is a Windows PDB; build with DebugType portable or embedded";
    struct metadata pdb;
    if (!metadata_init(&pdb, data) || reader_left(&pdb.pdb) < GUID_SIZE)
        return LINES_DAMAGED;
    uint32_t method_count = assembly_method_count(assembly);
    uint32_t described = pdb.tables[TABLE_METHOD_DEBUG].row_count;
    if (!assembly->pdb_id.at || memcmp(assembly->pdb_id.at, pdb.pdb.at, GUID_SIZE) != 0 ||
        (described && described != method_count))
        return LINES_OF_OTHER_BUILD;

    for (uint32_t row = 1; row <= pdb.tables[TABLE_DOCUMENT].row_count; row++)
        if (!read_document(lines, &pdb, row))
            return LINES_DAMAGED;
    size_t budget = MANAGED_POINT_LIMIT;
    for (uint32_t method = 1; method <= described; method++)
        if (!read_points(lines, &pdb, method, &budget))
            return budget == SIZE_MAX ? LINES_OVER_LIMIT : LINES_DAMAGED;
    return read_state_machines(lines, &pdb, method_count) ? NULL : LINES_DAMAGED;
}
