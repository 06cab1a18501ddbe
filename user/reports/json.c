/*
 * The JSON report, which docs/format.md describes. Files are written as they come, as a tree of
 * them takes a kilobyte for each line. jansson writes all text, and the rest of the report.
 */
#include <inttypes.h>
#include <jansson.h>
#include <nettle/base16.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "user/reports/caveats.h"
#include "user/reports/formats.h"
#include "user/reports/span_index.h"
#include "user/reports/words.h"
#include "user/store/checksum.h"

enum {
    JSON_REPORT_VERSION = 1,
};

struct document {
    FILE *stream;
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

/* Consumes `value`. A failed write stays in the stream. */
static void print_value(FILE *stream, const char *before, json_t *value, size_t flags)
{
    fputs(before, stream);
    json_dumpf(value, stream, JSON_COMPACT | JSON_ENCODE_ANY | flags);
    json_decref(value);
}

static void print_tally(FILE *stream, const char *before, struct tally tally)
{
    fprintf(stream, "%s{\"hit\":%zu,\"not_hit\":%zu,\"unobserved\":%zu}", before, tally.hit,
            tally.missed, tally.unobserved);
}

static void print_totals(FILE *stream, struct tally lines, struct tally functions,
                         struct tally branches)
{
    print_tally(stream, ",\"totals\":{\"lines\":", lines);
    print_tally(stream, ",\"functions\":", functions);
    print_tally(stream, ",\"branches\":", branches);
    fputc('}', stream);
}

/* Opens the object of a function, a line or an edge. */
static void start_result(FILE *stream, bool is_first, enum point_state state, uint64_t count)
{
    fprintf(stream, "%s{\"state\":\"%s\"", is_first ? "" : ",",
            state == POINT_NOT_HIT ? "not_hit" : state_name(state));
    if (state_is_unobserved(state))
        fprintf(stream, ",\"reason\":\"%s\"", reason_key(state));
    if (count != COUNT_UNKNOWN)
        fprintf(stream, ",\"count\":%" PRIu64 "%s", count_value(count),
                count_is_bound(count) ? ",\"at_least\":true" : "");
}

/* Many lines are run by the same tests, so each set of tests is written once. */
static void print_tests(struct document *document, struct span_credit *const *credits,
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
    fprintf(document->stream, ",\"test_set\":%lld", json_integer_value(number));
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

static void print_function(struct document *document, const struct covered_function *function)
{
    FILE *stream = document->stream;
    print_value(stream, ",\"name\":", json_string(function->name), 0);
    print_value(stream, ",\"title\":", json_string(function->title), 0);
    fprintf(stream, ",\"line\":%u,\"last_line\":%u,\"bytes\":%" PRIu64, function->line,
            function->last_line, function->size);
    print_tally(stream, ",\"lines\":", function->lines);
    if (tally_total(function->branches))
        print_tally(stream, ",\"branches\":", function->branches);
    print_tests(document, document->spans.functions, function - document->coverage->functions);
    if (function->stack)
        print_value(stream, ",\"stack\":", json_stack(function->stack), 0);
    fputc('}', stream);
}

static void print_branch(FILE *stream, struct edges branch)
{
    slice_each(edge, branch) {
        start_result(stream, edge == branch.begin, edge->state, edge->count);
        if (edge->target_line)
            fprintf(stream, ",\"to\":%u", edge->target_line);
        fputc('}', stream);
    }
}

static void print_covered_line(struct document *document, const struct covered_line *line)
{
    FILE *stream = document->stream;
    fprintf(stream, ",\"line\":%u", line->number);
    branch_each(branch, line) {
        fputs(branch.begin == line->edges.begin ? ",\"branches\":[[" : ",[", stream);
        print_branch(stream, branch);
        fputs(branch.end == line->edges.end ? "]]" : "]", stream);
    }
    print_tests(document, document->spans.lines, line - document->coverage->lines);
    fputc('}', stream);
}

static json_t *json_checksum(const struct layout_file *version)
{
    if (!version->has_checksum || checksum_is_disputed(version))
        return json_null();
    char digits[BASE16_ENCODE_LENGTH(CHECKSUM_SIZE)];
    base16_encode_update(digits, CHECKSUM_SIZE, version->checksum);
    return json_stringn(digits, sizeof(digits));
}

static void print_file(struct document *document, const struct covered_file *file)
{
    FILE *stream = document->stream;
    print_value(stream, file == document->coverage->files ? "{" : ",{",
                json_pack("{sssssossso}", "path", file->path, "name", file->name, "recorded_path",
                          json_text(file->version->path ?: file->location), "source",
                          file->is_module ? "none" : source_status_name(file->status), "md5",
                          json_checksum(file->version)),
                JSON_EMBED);
    print_totals(stream, file->line_tally, file->function_tally, file->branch_tally);
    fputs(",\"functions\":[", stream);
    slice_each(function, file->functions) {
        start_result(stream, function == file->functions.begin, function->state, function->count);
        print_function(document, function);
    }
    fputs("],\"lines\":[", stream);
    slice_each(line, file->lines) {
        start_result(stream, line == file->lines.begin, line->state, line->count);
        print_covered_line(document, line);
    }
    fputs("]}", stream);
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
        "{sssi sbsoso sosb sososo sososo}", "format", "covtrace", "version", JSON_REPORT_VERSION,
        "finished", recording->finished, "began", json_milliseconds(recording->began), "ended",
        json_milliseconds(recording->ended), "root", json_text(coverage->root),
        "changed_lines_only", coverage->is_patch, "modules", json_modules(coverage), "processes",
        json_processes(recording), "gaps", json_gaps(recording), "notes",
        json_texts(recording->notes), "caveats", json_texts(caveats), "reasons", json_reasons());
    strings_free(caveats);
    return heading;
}

int write_json(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    json_auto_t *test_numbers = json_array();
    json_auto_t *set_numbers = json_object();
    struct document document = {stream,       coverage,     span_index_make(coverage),
                                test_numbers, json_array(), set_numbers};
    for (size_t test = 0; test < arrlenu(document.spans.names); test++)
        json_array_append_new(test_numbers, json_integer(test));
    print_value(stream, "{", json_heading(coverage), JSON_EMBED);
    print_totals(stream, coverage->line_tally, coverage->function_tally, coverage->branch_tally);
    fputs(",\"files\":[", stream);
    array_each(file, coverage->files)
        print_file(&document, file);
    print_value(stream, "],\"tests\":", json_texts(document.spans.names), 0);
    print_value(stream, ",\"test_sets\":", document.test_sets, 0);
    fputs("}\n", stream);
    span_index_deinit(&document.spans);
    return 0;
}
