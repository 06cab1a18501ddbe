/* The terminal's table of files and functions, and the summary, which is a short form of it. */
#include <string.h>

#include "user/reports/caveats.h"
#include "user/reports/formats.h"
#include "user/reports/summary.h"
#include "user/reports/words.h"

enum {
    SUMMARY_ROWS = 40,  /* up to this many files and functions are all shown */
    SUMMARY_FILES = 15, /* otherwise, this many files */
    FUNCTION_RANGES = 6,
};

struct table {
    FILE *stream;
    const struct coverage *coverage;
    int line_width, function_width, branch_width; /* of the fractions; 0 for no such columns */
    bool has_unobserved;
};

static int fraction_width(struct tally total, const char *heading)
{
    size_t width = strlen(phrase_fraction(total).text);
    return width > strlen(heading) ? width : strlen(heading);
}

static void print_cells(const struct table *table, int width, const char *first, const char *second)
{
    if (width)
        fprintf(table->stream, "%*s %6s  ", width, first, second);
}

static void print_tally(const struct table *table, int width, struct tally tally)
{
    print_cells(table, width, phrase_fraction(tally).text, phrase_percent(tally).text);
}

static struct table start_table(FILE *stream, const struct coverage *coverage)
{
    print_gaps(stream, coverage->recording);
    struct table table = {
        .stream = stream,
        .coverage = coverage,
        .line_width = coverage->lines ? fraction_width(coverage->line_tally, "Lines") : 0,
        .function_width = fraction_width(coverage->function_tally, "unobserved"),
        .branch_width = coverage->edges ? fraction_width(coverage->branch_tally, "Branches") : 0,
        .has_unobserved = coverage->line_tally.unobserved || coverage->function_tally.unobserved,
    };
    print_cells(&table, table.line_width, "Lines", "");
    print_cells(&table, table.function_width, "Functions", "");
    print_cells(&table, table.branch_width, "Branches", "");
    print_line(stream, "%sFile%s%s", table.has_unobserved ? "Unobserved  " : "",
               *coverage->root ? " in " : "", coverage->root);
    return table;
}

/* The last column counts lines where there are any, and functions otherwise. */
static void print_tallies(const struct table *table, struct tally lines, struct tally functions,
                          struct tally branches, const char *state)
{
    print_tally(table, table->line_width, lines);
    if (state)
        print_cells(table, table->function_width, state, "");
    else
        print_tally(table, table->function_width, functions);
    print_tally(table, table->branch_width, branches);
    /* With a precision of 0, a zero is left blank. */
    if (table->has_unobserved)
        fprintf(table->stream, "%10.0zu  ",
                tally_total(lines) ? lines.unobserved : functions.unobserved);
}

static void print_file(const struct table *table, const struct covered_file *file)
{
    print_tallies(table, file->line_tally, file->function_tally, file->branch_tally, NULL);
    fprintf(table->stream, "%s%s", file->name, phrase_source(file).text);
    if (table->coverage->is_patch)
        print_ranges(table->stream, ", missed ", file->lines.begin, file->lines.end, POINT_NOT_HIT,
                     SIZE_MAX);
    fputc('\n', table->stream);
}

static void print_functions(const struct table *table, const struct covered_file *file)
{
    const struct covered_line *begin = file->lines.begin;
    slice_each(function, file->functions) {
        print_tallies(table, function->lines, (struct tally){0}, function->branches,
                      state_name(function->state));
        fprintf(table->stream, "  %s", function->title);
        if (function->line)
            fprintf(table->stream, ":%u", function->line);
        if (function->state == POINT_HIT && function->count != COUNT_UNKNOWN)
            fprintf(table->stream, ", %s", phrase_runs(function->count, "call").text);
        while (begin != file->lines.end && begin->number < function->line)
            begin++;
        const struct covered_line *end = begin;
        while (end != file->lines.end && end->number <= function->last_line)
            end++;
        if (function->state == POINT_HIT)
            print_ranges(table->stream, ", missed ", begin, end, POINT_NOT_HIT, FUNCTION_RANGES);
        fputc('\n', table->stream);
    }
}

static void print_reasons(FILE *stream, const struct coverage *coverage)
{
    size_t lines[POINT_STATE_COUNT] = {0}, functions[POINT_STATE_COUNT] = {0};
    array_each(line, coverage->lines)
        lines[line->state]++;
    array_each(function, coverage->functions)
        functions[function->state]++;
    size_t edges[POINT_STATE_COUNT] = {0};
    array_each(edge, coverage->edges)
        edges[edge->state]++;
    for (int reason = POINT_HIT + 1; reason < POINT_STATE_COUNT; reason++)
        if (lines[reason] || functions[reason] || edges[reason])
            fprintf(stream, "Unobserved: %s, because %s.\n",
                    phrase_amounts(lines[reason], functions[reason], edges[reason], " and ").text,
                    reason_text(reason));
}

static void finish_table(const struct table *table)
{
    const struct coverage *coverage = table->coverage;
    const struct recording *recording = coverage->recording;
    print_tallies(table, coverage->line_tally, coverage->function_tally, coverage->branch_tally,
                  NULL);
    fputs(coverage->is_patch ? "Total of the changed lines\n\n" : "Total\n\n", table->stream);
    if (arrlenu(recording->processes))
        fprintf(table->stream, "Watched %s.%s\n", phrase_watched(recording).text,
                any_watched_from_start(recording)
                    ? ""
                    : " What ran only before that, such as start-up, is not hit.");
    const struct covered_line *busiest = coverage_busiest_line(coverage);
    if (busiest)
        fprintf(table->stream, "The busiest line, %s:%u, ran %s.\n",
                coverage->files[busiest->file].name, busiest->number,
                phrase_runs(busiest->count, "time").text);
    print_reasons(table->stream, coverage);
    print_notes(table->stream, recording);
}

static void print_table(FILE *stream, const struct coverage *coverage, bool with_functions)
{
    if (!coverage->files) {
        fprintf(stream, "%s\n",
                coverage->is_patch ? "The patch changes no line of recorded code."
                                   : "No code was recorded.");
        print_notes(stream, coverage->recording);
        return;
    }
    struct table table = start_table(stream, coverage);
    array_each(file, coverage->files) {
        print_file(&table, file);
        if (with_functions)
            print_functions(&table, file);
    }
    finish_table(&table);
}

int write_table(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    print_table(stream, coverage, false);
    return 0;
}

int write_functions(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    print_table(stream, coverage, true);
    return 0;
}

static int compare_hits(const void *left, const void *right)
{
    const struct covered_file *one = *(const struct covered_file *const *)left;
    const struct covered_file *other = *(const struct covered_file *const *)right;
    int order = ORDER(other->line_tally.hit, one->line_tally.hit);
    return order ?: ORDER(other->function_tally.hit, one->function_tally.hit) ?: ORDER(one, other);
}

static void print_busiest(FILE *stream, const struct coverage *coverage)
{
    SCOPED_ARRAY const struct covered_file **files = coverage_sorted_files(coverage, compare_hits);
    struct table table = start_table(stream, coverage);
    struct tally lines = {0}, functions = {0}, branches = {0};
    for (size_t index = 0; index < arrlenu(files); index++) {
        if (index < SUMMARY_FILES) {
            print_file(&table, files[index]);
        } else {
            tally_add(&lines, files[index]->line_tally);
            tally_add(&functions, files[index]->function_tally);
            tally_add(&branches, files[index]->branch_tally);
        }
    }
    if (arrlenu(files) > SUMMARY_FILES) {
        print_tallies(&table, lines, functions, branches, NULL);
        fprintf(stream, "(%s)\n", phrase_count(arrlenu(files) - SUMMARY_FILES, "more file").text);
    }
    finish_table(&table);
    fputs("See it all with covtrace report, and --format functions or --format html.\n", stream);
}

void summary_print(FILE *stream, const struct recording *recording)
{
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    struct error error;
    /* Standard error has no buffer, and a row is written in pieces. */
    SCOPED_MEMORY char *text = NULL;
    size_t size = 0;
    FILE *buffer = open_memstream(&text, &size);
    if (!buffer)
        return;
    if (coverage_init(&coverage, recording, &(struct coverage_options){0}, &error))
        print_line(buffer, "%s", error.message);
    else if (arrlenu(coverage.files) + arrlenu(coverage.functions) <= SUMMARY_ROWS)
        print_table(buffer, &coverage, true);
    else
        print_busiest(buffer, &coverage);
    fclose(buffer);
    fwrite(text, 1, size, stream);
}
