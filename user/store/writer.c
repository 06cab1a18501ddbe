/*
 * Writes recordings. The database lives in memory and is saved as a whole, so SQLite never opens a
 * path in a folder that another user controls, and a file on disk is always complete.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "base/output.h"
#include "user/store/checksum.h"
#include "user/store/schema.h"
#include "user/store/store.h"

struct store_writer {
    char *path;
    char *partial_path; /* NULL when `path` is a device or a pipe, which takes no checkpoints */
    sqlite3 *database;
    int status;       /* the first failure of SQLite, after which nothing is saved */
    bool keeps_older; /* an older recording has the name, so checkpoints go to `partial_path` */
    bool hashes_sources;
    size_t saved_modules;
    size_t saved_names;
    struct span_set spans;
};

static const char schema[] =
    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = OFF;"
    "PRAGMA application_id = %d; PRAGMA user_version = %d;"
    "CREATE TABLE recording(began INTEGER, ended INTEGER, finished INTEGER, by_name INTEGER);"
    "CREATE TABLE modules(id INTEGER PRIMARY KEY, path TEXT, identity TEXT, origin TEXT,"
    " level INTEGER, layout BLOB);"
    "CREATE TABLE results(module INTEGER PRIMARY KEY, hits BLOB, reasons BLOB, stacks BLOB,"
    " edges BLOB, counts BLOB);"
    "CREATE TABLE processes(host TEXT, name TEXT, pid INTEGER, count INTEGER, began INTEGER,"
    " ended INTEGER, watched INTEGER, from_start INTEGER);"
    "CREATE TABLE gaps(host TEXT, cause TEXT, began INTEGER, ended INTEGER);"
    "CREATE TABLE notes(text TEXT);"
    "CREATE TABLE spans(id INTEGER PRIMARY KEY, name TEXT);"
    "CREATE TABLE span_groups(id INTEGER PRIMARY KEY, runs BLOB);";

/* One value of a row: whichever of the members is set. */
struct value {
    int64_t number;
    const char *text;
    uint8_t *blob; /* an stb_ds array, which insert() frees */
};

static void check(struct store_writer *writer, int status)
{
    if (writer->status == SQLITE_OK && status != SQLITE_DONE)
        writer->status = status;
}

static void execute(struct store_writer *writer, const char *statements)
{
    check(writer, sqlite3_exec(writer->database, statements, NULL, NULL, NULL));
}

static void insert_values(struct store_writer *writer, const char *table, struct value *values,
                          int count)
{
    SCOPED_MEMORY char *text =
        string_format("REPLACE INTO %s VALUES(%.*s)", table, 2 * count - 1, "?,?,?,?,?,?,?,?");
    SCOPED(guard_statement) sqlite3_stmt *statement = NULL;
    check(writer, sqlite3_prepare_v2(writer->database, text, -1, &statement, NULL));
    for (int column = 1; column <= count; column++) {
        const struct value *value = &values[column - 1];
        if (value->blob)
            check(writer, sqlite3_bind_blob64(statement, column, value->blob, arrlenu(value->blob),
                                              SQLITE_STATIC));
        else if (value->text)
            check(writer, sqlite3_bind_text(statement, column, value->text, -1, SQLITE_STATIC));
        else
            check(writer, sqlite3_bind_int64(statement, column, value->number));
    }
    check(writer, sqlite3_step(statement));
    for (int column = 0; column < count; column++)
        arrfree(values[column].blob);
}

#define insert(writer, table, ...)                                                                 \
    ({                                                                                             \
        struct value row[] = {__VA_ARGS__};                                                        \
        insert_values(writer, table, row, COUNT_OF(row));                                          \
    })

static uint8_t *layout_with_checksums(const struct store_writer *writer,
                                      const struct layout *layout)
{
    SCOPED_ARRAY struct layout_file *files = NULL;
    array_each(original, layout->files) {
        struct layout_file file = *original;
        if (!file.has_checksum && writer->hashes_sources)
            file.has_checksum = checksum_of_source(file.path, file.checksum);
        arrput(files, file);
    }
    return encode_layout(layout, files);
}

static void put_modules(struct store_writer *writer, const struct recorded_module *modules)
{
    array_each(module, modules) {
        size_t id = module - modules;
        if (id >= writer->saved_modules)
            insert(writer, "modules", {.number = id}, {.text = module->path},
                   {.text = module->identity}, {.text = module->origin ?: modules->identity},
                   {.number = module->level},
                   {.blob = layout_with_checksums(writer, &module->layout)});
        insert(writer, "results", {.number = id}, {.blob = encode_hits(module)},
               {.blob = encode_reasons(module)}, {.blob = encode_stacks(module->stacks)},
               {.blob = encode_edge_states(module)}, {.blob = encode_counts(module)});
    }
    writer->saved_modules = arrlenu(modules);
}

static void put_spans(struct store_writer *writer, const struct span_set *spans)
{
    for (; writer->saved_names < arrlenu(spans->names); writer->saved_names++)
        insert(writer, "spans", {.number = writer->saved_names},
               {.text = spans->names[writer->saved_names]});
    array_each(group, spans->groups)
        if (!group->saved)
            insert(writer, "span_groups", {.number = group - spans->groups},
                   {.blob = encode_runs(group->runs)});
}

static void put_recording(struct store_writer *writer, const struct recording *recording,
                          bool finished)
{
    execute(writer, "BEGIN; DELETE FROM recording; DELETE FROM processes; DELETE FROM gaps;"
                    "DELETE FROM notes");
    insert(writer, "recording", {.number = recording->began}, {.number = recording->ended},
           {.number = finished}, {.number = recording->by_name});
    put_modules(writer, recording->modules);
    array_each(process, recording->processes)
        insert(writer, "processes", {.text = process->host ?: ""}, {.text = process->name ?: ""},
               {.number = process->pid}, {.number = process->count}, {.number = process->began},
               {.number = process->ended}, {.number = process->watched},
               {.number = process->from_start});
    array_each(gap, recording->gaps)
        insert(writer, "gaps", {.text = gap->host}, {.text = gap->cause}, {.number = gap->began},
               {.number = gap->ended});
    array_each(note, recording->notes)
        insert(writer, "notes", {.text = *note});
    put_spans(writer, &writer->spans);
    array_each(group, writer->spans.groups)
        group->saved = true;
    execute(writer, "COMMIT");
}

static int save(struct store_writer *writer, const char *path, struct error *error)
{
    sqlite3_int64 size = 0;
    SCOPED(output_deinit) struct output output = {0};
    if (writer->status != SQLITE_OK)
        return fail(error, ERROR_SYSTEM, "cannot write %s: %s", path,
                    sqlite3_errstr(writer->status));
    if (output_init(&output, path, error))
        return -1;
    const uint8_t *image =
        sqlite3_serialize(writer->database, "main", &size, SQLITE_SERIALIZE_NOCOPY);
    fwrite(image, 1, size, output.stream);
    return output_commit(&output, error);
}

static struct store_writer *create(void)
{
    struct store_writer *writer = memory_allocate(1, sizeof(*writer));
    check(writer, sqlite3_open(":memory:", &writer->database));
    /* A deserialized database is one piece of memory, which can be saved without a copy. */
    check(writer,
          sqlite3_deserialize(writer->database, "main", NULL, 0, 0,
                              SQLITE_DESERIALIZE_RESIZEABLE | SQLITE_DESERIALIZE_FREEONCLOSE));
    SCOPED_MEMORY char *statements = string_format(schema, STORE_APPLICATION_ID, STORE_VERSION);
    execute(writer, statements);
    return writer;
}

int store_writer_open(struct store_writer **writer, const char *path, struct error *error)
{
    SCOPED(output_deinit) struct output trial = {0};
    if (output_init(&trial, path, error))
        return -1;
    *writer = create();
    (*writer)->path = string_copy(path);
    (*writer)->partial_path = trial.temporary ? string_format("%s.partial", path) : NULL;
    (*writer)->keeps_older = access(path, F_OK) == 0;
    (*writer)->hashes_sources = true;
    return 0;
}

int store_writer_checkpoint(struct store_writer *writer, const struct recording *recording,
                            struct error *error)
{
    put_recording(writer, recording, false);
    if (!writer->partial_path)
        return 0;
    if (!writer->keeps_older)
        return save(writer, writer->path, error);
    /* Nobody chose this name, so a link to a device there is removed, not written through. */
    struct stat status;
    if (lstat(writer->partial_path, &status) == 0 && !S_ISREG(status.st_mode))
        unlink(writer->partial_path);
    return save(writer, writer->partial_path, error);
}

int store_writer_add_span(struct store_writer *writer, const struct recorded_span *span,
                          struct error *error)
{
    if (!*span->name)
        return fail(error, ERROR_BAD_INPUT, "a span needs a name");
    uint32_t number = span_set_name(&writer->spans, span->name);
    array_each(hits, span->hits)
        span_set_add(&writer->spans, number, hits->module, hits->points);
    return 0;
}

int store_writer_clear_spans(struct store_writer *writer, struct error *error)
{
    span_set_deinit(&writer->spans);
    writer->saved_names = 0;
    execute(writer, "DELETE FROM spans; DELETE FROM span_groups");
    if (writer->status != SQLITE_OK)
        return fail(error, ERROR_SYSTEM, "cannot clear the spans of %s: %s", writer->path,
                    sqlite3_errstr(writer->status));
    return 0;
}

int store_writer_copy(struct store_writer *writer, const struct recording *recording,
                      const char *path, struct error *error)
{
    put_recording(writer, recording, true);
    return save(writer, path, error);
}

int store_writer_finish(struct store_writer *writer, const struct recording *recording,
                        struct error *error)
{
    if (store_writer_copy(writer, recording, writer->path, error))
        return -1;
    if (writer->partial_path)
        unlink(writer->partial_path);
    return 0;
}

void store_writer_close(struct store_writer *writer)
{
    if (!writer)
        return;
    sqlite3_close(writer->database);
    span_set_deinit(&writer->spans);
    free(writer->partial_path);
    free(writer->path);
    free(writer);
}

int store_write(const struct recording *recording, const char *path, struct error *error)
{
    struct store_writer *writer = create();
    put_spans(writer, &recording->spans);
    put_recording(writer, recording, recording->finished);
    int result = save(writer, path, error);
    store_writer_close(writer);
    return result;
}
