/* The JSON report, which docs/format.md describes. */
#include "user/reports/json.h"

#include <nettle/base16.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "user/reports/formats.h"
#include "user/reports/span_index.h"
#include "user/reports/words.h"
#include "user/store/checksum.h"

enum {
    JSON_REPORT_VERSION = 1,
};

struct document {
    const struct coverage *coverage;
    struct span_index spans;
    json_t *test_numbers; /* one integer for each test, which all the sets share */
    json_t *test_sets;
    json_t *set_numbers; /* an object: for the bytes of each set, its index */
};

static json_t *json_text(const char *text)
{
    SCOPED_MEMORY char *printable = text_printable(text);
    return json_string(printable);
}

static json_t *json_texts(char *const *texts)
{
    json_t *list = json_array();
    array_each(text, texts)
        json_array_append_new(list, json_text(*text));
    return list;
}

static json_t *json_tally(struct tally tally)
{
    return json_pack("{sIsIsI}", "hit", (json_int_t)tally.hit, "not_hit", (json_int_t)tally.missed,
                     "unobserved", (json_int_t)tally.unobserved);
}

static json_t *json_totals(struct tally lines, struct tally functions, struct tally branches)
{
    return json_pack("{sososo}", "lines", json_tally(lines), "functions", json_tally(functions),
                     "branches", json_tally(branches));
}

static void set_result(json_t *object, enum point_state state, uint64_t count)
{
    json_object_set_new(object, "state",
                        json_string(state == POINT_NOT_HIT ? "not_hit" : state_name(state)));
    if (state_is_unobserved(state))
        json_object_set_new(object, "reason", json_string(reason_key(state)));
    if (count == COUNT_UNKNOWN)
        return;
    json_object_set_new(object, "count", json_integer(count_value(count)));
    if (count_is_bound(count))
        json_object_set_new(object, "at_least", json_true());
}

/* Many lines are run by the same tests, so each set of tests is written once. */
static void set_tests(struct document *document, json_t *object, struct span_credit *const *credits,
                      uint32_t item)
{
    SCOPED_ARRAY uint32_t *tests = span_index_tests_of(&document->spans, credits, item);
    if (!tests)
        return;
    const char *key = (const char *)tests;
    size_t size = arrlenu(tests) * sizeof(*tests);
    json_t *number = json_object_getn(document->set_numbers, key, size);
    if (!number) {
        number = json_integer(json_array_size(document->test_sets));
        json_object_setn_new_nocheck(document->set_numbers, key, size, number);
        json_t *set = json_array();
        array_each(test, tests)
            json_array_append(set, json_array_get(document->test_numbers, *test));
        json_array_append_new(document->test_sets, set);
    }
    json_object_set(object, "test_set", number);
}

static json_t *json_stack(const struct recorded_stack *stack)
{
    json_t *frames = json_array();
    array_each(frame, stack->frames)
        json_array_append_new(frames, json_pack("{soso?sI}", "function", json_text(frame->function),
                                                "path", frame->file ? json_text(frame->file) : NULL,
                                                "line", (json_int_t)frame->line));
    return json_pack("{sbso}", "cut", stack->cut, "frames", frames);
}

static json_t *json_function(struct document *document, const struct covered_function *function)
{
    json_t *object =
        json_pack("{sssssIsIsIso}", "name", function->name, "title", function->title, "line",
                  (json_int_t)function->line, "last_line", (json_int_t)function->last_line, "bytes",
                  (json_int_t)function->size, "lines", json_tally(function->lines));
    if (tally_total(function->branches))
        json_object_set_new(object, "branches", json_tally(function->branches));
    set_result(object, function->state, function->count);
    set_tests(document, object, document->spans.functions,
              function - document->coverage->functions);
    if (function->stack)
        json_object_set_new(object, "stack", json_stack(function->stack));
    return object;
}

static json_t *json_branches(const struct covered_line *line)
{
    json_t *branches = json_array(), *branch = NULL;
    slice_each(edge, line->edges) {
        if (edge->path == 0)
            json_array_append_new(branches, branch = json_array());
        json_t *object = json_object();
        set_result(object, edge->state, edge->count);
        if (edge->target_line)
            json_object_set_new(object, "to", json_integer(edge->target_line));
        json_array_append_new(branch, object);
    }
    return branches;
}

static json_t *json_line(struct document *document, const struct covered_line *line)
{
    json_t *object = json_object();
    json_object_set_new(object, "line", json_integer(line->number));
    set_result(object, line->state, line->count);
    if (line->edges.begin)
        json_object_set_new(object, "branches", json_branches(line));
    set_tests(document, object, document->spans.lines, line - document->coverage->lines);
    return object;
}

static json_t *json_checksum(const struct layout_file *version)
{
    if (!version->has_checksum || checksum_is_disputed(version))
        return json_null();
    char digits[BASE16_ENCODE_LENGTH(CHECKSUM_SIZE)];
    base16_encode_update(digits, CHECKSUM_SIZE, version->checksum);
    return json_stringn(digits, sizeof(digits));
}

static json_t *json_file(struct document *document, const struct covered_file *file)
{
    json_t *functions = json_array();
    slice_each(function, file->functions)
        json_array_append_new(functions, json_function(document, function));
    json_t *lines = json_array();
    slice_each(line, file->lines)
        json_array_append_new(lines, json_line(document, line));
    return json_pack("{sssssosssosososo}", "path", file->path, "name", file->name, "recorded_path",
                     json_text(file->version->path ?: file->location), "source",
                     file->is_module ? "none" : source_status_name(file->status), "md5",
                     json_checksum(file->version), "totals",
                     json_totals(file->line_tally, file->function_tally, file->branch_tally),
                     "functions", functions, "lines", lines);
}

static json_t *json_modules(const struct coverage *coverage)
{
    json_t *modules = json_array();
    array_each(module, coverage->modules)
        if (arrlenu(module->recorded->layout.points))
            json_array_append_new(
                modules, json_pack("{sssoss}", "path", module->path, "identity",
                                   json_text(module->recorded->identity), "level",
                                   module->recorded->level == LEVEL_LINE ? "line" : "function"));
    return modules;
}

static json_t *json_milliseconds(int64_t nanoseconds)
{
    return json_integer(nanoseconds / MILLISECOND);
}

static json_t *json_processes(const struct recording *recording)
{
    json_t *processes = json_array();
    array_each(process, recording->processes)
        json_array_append_new(
            processes,
            json_pack("{sososisIsosososb}", "host", json_text(process->host), "name",
                      json_text(process->name), "pid", process->pid, "count",
                      (json_int_t)process->count, "began", json_milliseconds(process->began),
                      "ended", json_milliseconds(process->ended), "watched",
                      json_milliseconds(process->watched), "from_start", process->from_start));
    return processes;
}

static json_t *json_gaps(const struct recording *recording)
{
    json_t *gaps = json_array();
    array_each(gap, recording->gaps)
        json_array_append_new(gaps, json_pack("{sosososo}", "host", json_text(gap->host), "cause",
                                              json_text(gap->cause), "began",
                                              json_milliseconds(gap->began), "ended",
                                              json_milliseconds(gap->ended)));
    return gaps;
}

static json_t *json_reasons(void)
{
    json_t *reasons = json_object();
    for (int reason = POINT_HIT + 1; reason < POINT_STATE_COUNT; reason++)
        json_object_set_new(reasons, reason_key(reason), json_string(reason_text(reason)));
    return reasons;
}

static json_t *json_heading(const struct coverage *coverage)
{
    const struct recording *recording = coverage->recording;
    char **caveats = coverage_caveats(coverage);
    json_t *heading = json_pack(
        "{sssi sbsoso sosb sososo sososo so}", "format", "covtrace", "version", JSON_REPORT_VERSION,
        "finished", recording->finished, "began", json_milliseconds(recording->began), "ended",
        json_milliseconds(recording->ended), "root", json_text(coverage->root),
        "changed_lines_only", coverage->is_patch, "modules", json_modules(coverage), "processes",
        json_processes(recording), "gaps", json_gaps(recording), "notes",
        json_texts(recording->notes), "caveats", json_texts(caveats), "reasons", json_reasons(),
        "totals",
        json_totals(coverage->line_tally, coverage->function_tally, coverage->branch_tally));
    strings_free(caveats);
    return heading;
}

json_t *json_of_coverage(const struct coverage *coverage)
{
    json_auto_t *test_numbers = json_array();
    json_auto_t *set_numbers = json_object();
    struct document document = {coverage, span_index_make(coverage), test_numbers, json_array(),
                                set_numbers};
    for (size_t test = 0; test < arrlenu(document.spans.names); test++)
        json_array_append_new(test_numbers, json_integer(test));
    json_t *files = json_array();
    array_each(file, coverage->files)
        json_array_append_new(files, json_file(&document, file));
    json_t *report = json_heading(coverage);
    json_object_set_new(report, "files", files);
    json_object_set_new(report, "tests", json_texts(document.spans.names));
    json_object_set_new(report, "test_sets", document.test_sets);
    span_index_deinit(&document.spans);
    return report;
}

int write_json(FILE *stream, const struct coverage *coverage, struct error *error)
{
    json_auto_t *report = json_of_coverage(coverage);
    if (json_dumpf(report, stream, JSON_COMPACT))
        return fail_errno(error, "cannot write the JSON report");
    fputc('\n', stream);
    return 0;
}
