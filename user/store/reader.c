/* Reads recordings, trusting nothing in them: neither the schema nor a size nor an index. */
#include <endian.h>
#include <errno.h>
#include <string.h>

#include "base/file.h"
#include "base/invoker.h"
#include "base/memory.h"
#include "user/store/schema.h"
#include "user/store/store.h"

/* Offsets in SQLite's file header. */
enum {
    HEADER_PAGE_SIZE = 16,
    HEADER_PAGE_COUNT = 28,
    HEADER_USER_VERSION = 60,
    HEADER_APPLICATION_ID = 68,
    HEADER_SIZE = 100,
};

enum {
    ROW_OVERHEAD = 256,
    MODULE_LIMIT = 1 << 14,
};

struct loader {
    sqlite3 *database;
    struct recording *recording;
    size_t budget;
    size_t rows; /* read from the current table */
};

static uint32_t header_number(const char *image, size_t offset)
{
    uint32_t number;
    memcpy(&number, image + offset, sizeof(number));
    return be32toh(number);
}

static int check_header(const char *image, size_t size, const char *path, struct error *error)
{
    static const char magic[] = "SQLite format 3";
    bool is_database = memcmp(image, magic, size < sizeof(magic) ? size : sizeof(magic)) == 0;
    if (!is_database || (size >= HEADER_SIZE &&
                         header_number(image, HEADER_APPLICATION_ID) != STORE_APPLICATION_ID))
        return fail(error, ERROR_BAD_INPUT,
                    "%s is not a covtrace recording; make one with covtrace -- CMD", path);
    if (size < HEADER_SIZE || size < (uint64_t)(header_number(image, HEADER_PAGE_SIZE) >> 16) *
                                         header_number(image, HEADER_PAGE_COUNT))
        return fail(error, ERROR_BAD_INPUT, "%s is truncated at %zu bytes; copy or record it again",
                    path, size);
    uint32_t version = header_number(image, HEADER_USER_VERSION);
    if (version > STORE_VERSION)
        return fail(error, ERROR_INCOMPATIBLE_VERSION,
                    "%s is in format %u, and this covtrace reads up to %d; use a newer covtrace",
                    path, version, STORE_VERSION);
    return 0;
}

static char *column_text(struct loader *loader, sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    bool fits = budget_spend(&loader->budget, sqlite3_column_bytes(row, column));
    return string_copy(text && fits ? text : "");
}

static struct blob column_blob(struct loader *loader, sqlite3_stmt *row, int column)
{
    const uint8_t *bytes = sqlite3_column_blob(row, column);
    return (struct blob){bytes, sqlite3_column_bytes(row, column), &loader->budget};
}

static bool is_next_row(const struct loader *loader, sqlite3_stmt *row)
{
    return (size_t)sqlite3_column_int64(row, 0) == loader->rows;
}

static bool read_recording(struct loader *loader, sqlite3_stmt *row)
{
    loader->recording->began = sqlite3_column_int64(row, 0);
    loader->recording->ended = sqlite3_column_int64(row, 1);
    loader->recording->finished = sqlite3_column_int(row, 2);
    loader->recording->by_name = sqlite3_column_int(row, 3);
    return true;
}

static bool read_module(struct loader *loader, sqlite3_stmt *row)
{
    struct recorded_module module = {
        .path = column_text(loader, row, 1),
        .identity = column_text(loader, row, 2),
        .origin = column_text(loader, row, 3),
        .level = sqlite3_column_int(row, 4),
    };
    if (loader->rows >= MODULE_LIMIT)
        loader->budget = 0;
    bool sound = is_next_row(loader, row) && module.level <= LEVEL_LINE &&
                 decode_layout(&module.layout, column_blob(loader, row, 5));
    arrput(loader->recording->modules, module);
    return sound;
}

static bool read_result(struct loader *loader, sqlite3_stmt *row)
{
    if (!is_next_row(loader, row) || loader->rows >= arrlenu(loader->recording->modules))
        return false;
    struct recorded_module *module = &loader->recording->modules[loader->rows];
    return decode_states(module, column_blob(loader, row, 1), column_blob(loader, row, 2)) &&
           decode_stacks(module, column_blob(loader, row, 3)) &&
           decode_edge_states(module, column_blob(loader, row, 4)) &&
           decode_counts(module, column_blob(loader, row, 5));
}

static bool read_process(struct loader *loader, sqlite3_stmt *row)
{
    struct recorded_process process = {
        .host = column_text(loader, row, 0),
        .name = column_text(loader, row, 1),
        .pid = sqlite3_column_int(row, 2),
        .count = sqlite3_column_int64(row, 3),
        .began = sqlite3_column_int64(row, 4),
        .ended = sqlite3_column_int64(row, 5),
        .watched = sqlite3_column_int64(row, 6),
        .from_start = sqlite3_column_int(row, 7),
    };
    arrput(loader->recording->processes, process);
    return true;
}

static bool read_gap(struct loader *loader, sqlite3_stmt *row)
{
    struct gap gap = {column_text(loader, row, 0), column_text(loader, row, 1),
                      sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)};
    arrput(loader->recording->gaps, gap);
    return gap.began >= 0 && gap.ended >= gap.began;
}

static bool read_note(struct loader *loader, sqlite3_stmt *row)
{
    arrput(loader->recording->notes, column_text(loader, row, 0));
    return true;
}

static bool read_span(struct loader *loader, sqlite3_stmt *row)
{
    SCOPED_MEMORY char *name = column_text(loader, row, 1);
    return is_next_row(loader, row) &&
           span_set_name(&loader->recording->spans, name) == loader->rows;
}

static bool read_span_group(struct loader *loader, sqlite3_stmt *row)
{
    struct span_set *spans = &loader->recording->spans;
    if (!is_next_row(loader, row) || loader->rows >= arrlenu(spans->groups))
        return false;
    size_t names = arrlenu(spans->names) - loader->rows * SPAN_GROUP_SIZE;
    uint64_t members = names < SPAN_GROUP_SIZE ? span_bit(names) - 1 : UINT64_MAX;
    return decode_runs(&spans->groups[loader->rows].runs, loader->recording->modules, members,
                       column_blob(loader, row, 1));
}

static bool read_table(struct loader *loader, const char *table, const char *columns,
                       bool (*read_row)(struct loader *, sqlite3_stmt *))
{
    SCOPED_MEMORY char *query = string_format("SELECT %s FROM %s NOT INDEXED", columns, table);
    SCOPED(guard_statement) sqlite3_stmt *row = NULL;
    int status = sqlite3_prepare_v2(loader->database, query, -1, &row, NULL);
    for (loader->rows = 0; row && (status = sqlite3_step(row)) == SQLITE_ROW; loader->rows++)
        if (!read_row(loader, row) || !budget_spend(&loader->budget, ROW_OVERHEAD))
            return false;
    return status == SQLITE_DONE;
}

/* Returns the name of the first table that cannot be read, or NULL. */
static const char *read_tables(struct loader *loader)
{
    const struct recording *recording = loader->recording;
    if (!read_table(loader, "recording", "began, ended, finished, by_name", read_recording) ||
        loader->rows != 1)
        return "recording";
    if (!read_table(loader, "modules", "id, path, identity, origin, level, layout", read_module))
        return "modules";
    if (!read_table(loader, "results", "module, hits, reasons, stacks, edges, counts",
                    read_result) ||
        loader->rows != arrlenu(recording->modules))
        return "results";
    if (!read_table(loader, "processes",
                    "host, name, pid, count, began, ended, watched, from_start", read_process))
        return "processes";
    if (!read_table(loader, "gaps", "host, cause, began, ended", read_gap))
        return "gaps";
    if (!read_table(loader, "notes", "text", read_note))
        return "notes";
    if (!read_table(loader, "spans", "id, name", read_span))
        return "spans";
    if (!read_table(loader, "span_groups", "id, runs", read_span_group) ||
        loader->rows != arrlenu(recording->spans.groups))
        return "span_groups";
    return NULL;
}

/* Leaves a schema no way to compute: no views, virtual tables or functions in generated columns. */
static bool open_image(sqlite3 **database, char *image, size_t size)
{
    if (sqlite3_open(":memory:", database) != SQLITE_OK)
        return false;
    sqlite3_db_config(*database, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(*database, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_db_config(*database, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_drop_modules(*database, NULL);
    sqlite3_limit(*database, SQLITE_LIMIT_EXPR_DEPTH, 1);
    return sqlite3_deserialize(*database, "main", (uint8_t *)image, size, size,
                               SQLITE_DESERIALIZE_READONLY) == SQLITE_OK &&
           sqlite3_exec(*database, "PRAGMA cell_size_check = ON", NULL, NULL, NULL) == SQLITE_OK;
}

int store_read(struct recording *recording, const char *path, struct error *error)
{
    *recording = (struct recording){0};
    size_t size = 0;
    SCOPED_DESCRIPTOR int descriptor = invoker_open(path);
    SCOPED_MEMORY char *image =
        descriptor < 0 ? NULL : file_read(descriptor, STORE_FILE_LIMIT, &size);
    if (!image)
        return file_explain(path, STORE_FILE_LIMIT, error);
    if (check_header(image, size, path, error))
        return -1;

    struct loader loader = {.recording = recording, .budget = STORE_MEMORY_LIMIT};
    const char *damaged =
        open_image(&loader.database, image, size) ? read_tables(&loader) : "first";
    sqlite3_close(loader.database);
    if (loader.budget == 0)
        return fail(error, ERROR_TOO_LARGE,
                    "%s is damaged, or holds more than %d modules or %d MiB once unpacked; "
                    "record less with --module or --include",
                    path, MODULE_LIMIT, STORE_MEMORY_LIMIT >> 20);
    if (damaged)
        return fail(error, ERROR_BAD_INPUT,
                    "%s is damaged in its %s table; copy or record it again", path, damaged);
    return 0;
}
