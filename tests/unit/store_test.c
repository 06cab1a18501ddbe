/* The store gives back what it was given, replaces files safely, and survives damaged ones. */
#include <zlib.h>

#include "base/reader.h"
#include "tests/unit/recordings.h"
#include "user/store/schema.h"

static void assert_same_report(const struct recording *one, const struct recording *other)
{
    SCOPED_MEMORY char *expected = report_text(one, write_json, NULL);
    SCOPED_MEMORY char *found = report_text(other, write_json, NULL);
    assert_string_equal(found, expected);
}

static void a_recording_comes_back_the_same(UNUSED_STATE)
{
    for (unsigned seed = 0; seed < 100; seed++) {
        SCOPED(recording_deinit) struct recording original = random_recording(seed);
        SCOPED(recording_deinit) struct recording stored = random_recording(seed);
        pass_through_store(&stored);
        assert_same_report(&original, &stored);
    }
}

static void extreme_points_come_back_the_same(UNUSED_STATE)
{
    const struct layout_point points[] = {
        {0, 0, 0, LAYOUT_NONE, 0},
        {0, UINT32_MAX, 0, 0, UINT32_MAX},
        {UINT32_MAX, 1, 0, 0, 1},
    };
    SCOPED(recording_deinit) struct recording recording = {0};
    struct recorded_module *module = add_module(&recording, "a", "/none/a.c", 1);
    add_method(module, "f", UINT32_MAX, LAYOUT_NONE);
    for (size_t index = 0; index < COUNT_OF(points); index++) {
        arrput(module->layout.points, points[index]);
        arrput(module->states, POINT_HIT);
    }
    pass_through_store(&recording);
    assert_memory_equal(recording.modules->layout.points, points, sizeof(points));
    SCOPED_MEMORY char *lcov = report_text(&recording, write_lcov, NULL);
    assert_non_null(strstr(lcov, "DA:1,1\nDA:4294967295,1\n"));
}

static void add_span(struct store_writer *writer, const char *name, uint32_t point)
{
    SCOPED_ARRAY uint32_t *points = NULL;
    arrput(points, point);
    SCOPED_ARRAY struct span_hits *hits = NULL;
    arrput(hits, ((struct span_hits){0, points}));
    struct error error;
    assert_int_equal(
        store_writer_add_span(writer, &(struct recorded_span){(char *)name, hits}, &error), 0);
}

static void assert_stored(const char *path, bool finished, const char *tests)
{
    struct error error;
    SCOPED(recording_deinit) struct recording recording = {0};
    assert_int_equal(store_read(&recording, path, &error), 0);
    assert_int_equal(recording.finished, finished);
    SCOPED_MEMORY char *text = report_text(&recording, write_tests, NULL);
    assert_string_equal(strchr(text, '\n') + 1, tests);
}

static void checkpoints_leave_the_old_file_until_the_finish(UNUSED_STATE)
{
    SCOPED(recording_deinit) struct recording recording = {.finished = true};
    struct recorded_module *module = add_module(&recording, "a", "/none/a.c", 1);
    uint32_t scope = add_method(module, "f", 1, LAYOUT_NONE);
    add_point(module, 0, scope, 1, POINT_HIT);
    add_point(module, 4, scope, 2, POINT_HIT);
    struct error error;
    assert_int_equal(store_write(&recording, scratch_path(), &error), 0);

    SCOPED_MEMORY char *partial = string_format("%s.partial", scratch_path());
    struct store_writer *writer;
    assert_int_equal(store_writer_open(&writer, scratch_path(), &error), 0);
    add_span(writer, "forgotten", 0);
    assert_int_equal(store_writer_checkpoint(writer, &recording, &error), 0);
    assert_stored(partial, false, "      1          1  forgotten\n");
    assert_int_equal(store_writer_clear_spans(writer, &error), 0);
    add_span(writer, "twice", 0);
    assert_int_equal(store_writer_checkpoint(writer, &recording, &error), 0);
    assert_stored(scratch_path(), true, "");

    add_span(writer, "twice", 1);
    add_module(&recording, "late", "/none/b.c", 1);
    assert_int_equal(store_writer_finish(writer, &recording, &error), 0);
    store_writer_close(writer);
    assert_stored(scratch_path(), true, "      2          1  twice\n");
    assert_int_not_equal(access(partial, F_OK), 0);
}

static void a_checkpoint_replaces_a_link_that_has_its_name(UNUSED_STATE)
{
    struct recording recording = {0};
    struct error error;
    assert_int_equal(store_write(&recording, scratch_path(), &error), 0);
    SCOPED_MEMORY char *partial = string_format("%s.partial", scratch_path());
    assert_int_equal(symlink("/dev/null", partial), 0);
    struct store_writer *writer;
    assert_int_equal(store_writer_open(&writer, scratch_path(), &error), 0);
    assert_int_equal(store_writer_checkpoint(writer, &recording, &error), 0);
    store_writer_close(writer);
    assert_stored(partial, false, "");
    unlink(partial);
}

static void spans_agree_with_a_plain_table(UNUSED_STATE)
{
    enum {
        SPANS = 150,
        MODULES = 2,
        POINTS = 40
    };
    bool expected[SPANS][MODULES][POINTS] = {0}, found[SPANS][MODULES][POINTS] = {0};
    SCOPED(span_set_deinit) struct span_set set = {0};
    unsigned seed = 1;
    for (int round = 0; round < 600; round++) {
        SCOPED_MEMORY char *name = string_format("%d", rand_r(&seed) % SPANS);
        uint32_t span = span_set_name(&set, name), module = rand_r(&seed) % MODULES;
        SCOPED_ARRAY uint32_t *points = NULL;
        for (uint32_t point = rand_r(&seed) % 50; point < POINTS;
             point += 1 + rand_r(&seed) % 4 / 3) {
            arrput(points, point);
            expected[span][module][point] = true;
        }
        span_set_add(&set, span, module, points);
    }
    for (size_t span = 0; span < arrlenu(set.names); span++)
        array_each(run, set.groups[span / SPAN_GROUP_SIZE].runs)
            for (uint64_t at = run->first; at < run->end && run->members & span_bit(span); at++)
                found[span][span_run_module(run)][(uint32_t)at] = true;
    assert_memory_equal(found, expected, sizeof(expected));
}

/* An SQL function that changes one byte inside a blob's compression, where zlib cannot notice. */
static void mutate(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    unsigned *seed = sqlite3_user_data(context);
    const uint8_t *blob = sqlite3_value_blob(values[0]);
    struct reader reader = reader_make(blob, sqlite3_value_bytes(values[0]));
    uLongf size = reader_uleb(&reader), packed_size = compressBound(size);
    size_t head = reader.at - blob;
    SCOPED_MEMORY uint8_t *plain = memory_allocate(size, 1);
    assert_int_equal(uncompress(plain, &size, reader.at, reader_left(&reader)), Z_OK);
    plain[rand_r(seed) % (size ?: 1)] = rand_r(seed) % 2 ? rand_r(seed) : rand_r(seed) % 8;
    uint8_t *packed = memcpy(memory_allocate(head + packed_size, 1), blob, head);
    compress(packed + head, &packed_size, plain, size);
    sqlite3_result_blob(context, packed, head + packed_size, free);
}

static void damage(const char *table, const char *column, unsigned seed)
{
    sqlite3 *database;
    sqlite3_open(scratch_path(), &database);
    sqlite3_create_function(database, "mutate", 1, SQLITE_UTF8, &seed, mutate, NULL, NULL);
    SCOPED_MEMORY char *update =
        string_format("PRAGMA synchronous = OFF; UPDATE %s SET %s = mutate(%s) WHERE rowid = 0",
                      table, column, column);
    assert_int_equal(sqlite3_exec(database, update, NULL, NULL, NULL), SQLITE_OK);
    sqlite3_close(database);
}

static void a_damaged_blob_is_refused_or_reported_on_safely(UNUSED_STATE)
{
    static const char *const columns[][2] = {{"modules", "layout"}, {"results", "reasons"},
                                             {"results", "stacks"}, {"results", "edges"},
                                             {"results", "counts"}, {"span_groups", "runs"}};
    format_writer *const writers[] = {write_functions, write_json,      write_lcov,
                                      write_cobertura, write_opencover, write_drcov,
                                      write_never_run, write_source};
    size_t refused = 0, accepted = 0;
    for (unsigned seed = 0; seed < 480; seed++) {
        struct error error = {0};
        SCOPED(recording_deinit) struct recording recording = random_recording(seed);
        assert_int_equal(store_write(&recording, scratch_path(), &error), 0);
        recording_deinit(&recording);
        damage(columns[seed % COUNT_OF(columns)][0], columns[seed % COUNT_OF(columns)][1], seed);
        if (store_read(&recording, scratch_path(), &error)) {
            assert_non_null(strstr(error.message, "is damaged"));
            refused++;
            continue;
        }
        for (size_t index = 0; index < COUNT_OF(writers); index++)
            free(report_text(&recording, writers[index], NULL));
        accepted++;
    }
    assert_true(refused > 50 && accepted > 50);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recording_comes_back_the_same),
        cmocka_unit_test(extreme_points_come_back_the_same),
        cmocka_unit_test(checkpoints_leave_the_old_file_until_the_finish),
        cmocka_unit_test(a_checkpoint_replaces_a_link_that_has_its_name),
        cmocka_unit_test(spans_agree_with_a_plain_table),
        cmocka_unit_test(a_damaged_blob_is_refused_or_reported_on_safely),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
