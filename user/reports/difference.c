/* What ran in one recording and not in another, or more often. */
#include "user/reports/difference.h"

#include <inttypes.h>
#include <string.h>

#include "user/reports/words.h"
#include "user/store/checksum.h"

enum {
    MOST_EXCESSES = 10,
};

/* A function, or a line if there is no title, that certainly ran more often. */
struct excess {
    const struct covered_file *file;
    const char *title;
    uint32_t line;
    uint64_t count, other_count;
};

struct comparison {
    const struct coverage *one, *other;
    bool unwatched; /* list what `other` did not watch, rather than what it saw not run */
    size_t lines, functions, branches;
    struct excess *busier_lines, *busier_functions;
};

static const char *build_of(const struct coverage *coverage, const struct covered_file *file)
{
    const struct covered_function *function =
        file->functions.begin ?: &coverage->functions[file->lines.begin->function];
    return coverage->modules[function->module].recorded->identity;
}

static bool have_same_text(const struct comparison *comparison, const struct covered_file *file,
                           const struct covered_file *twin)
{
    if (strcmp(build_of(comparison->one, file), build_of(comparison->other, twin)) == 0)
        return true;
    return file->version->has_checksum && twin->version->has_checksum &&
           !checksum_is_disputed(file->version) &&
           memcmp(file->version->checksum, twin->version->checksum, CHECKSUM_SIZE) == 0;
}

static bool is_listed(const struct comparison *comparison, enum point_state own,
                      enum point_state other)
{
    return own == POINT_HIT && other != POINT_HIT &&
           state_is_unobserved(other) == comparison->unwatched;
}

static void note_excess(struct excess **excesses, struct excess excess)
{
    if (excess.other_count && !count_is_bound(excess.other_count) &&
        count_value(excess.count) > excess.other_count)
        arrput(*excesses, excess);
}

/* Edges of other builds are taken to be the same only if they lead to the same lines. */
static bool have_same_edges(const struct covered_line *line, const struct covered_line *twin)
{
    ptrdiff_t count = line->edges.end - line->edges.begin;
    if (!twin || twin->edges.end - twin->edges.begin != count)
        return false;
    for (ptrdiff_t index = 0; index < count; index++) {
        const struct covered_edge *one = &line->edges.begin[index],
                                  *other = &twin->edges.begin[index];
        if (one->path != other->path || one->target_line != other->target_line)
            return false;
    }
    return true;
}

/* How many of a line's edges are to be listed. `twin` may be NULL. */
static size_t compare_edges(const struct comparison *comparison, const struct covered_line *line,
                            const struct covered_line *twin)
{
    bool are_same = have_same_edges(line, twin);
    enum point_state fallback =
        twin && twin->state == POINT_NOT_HIT ? POINT_NOT_HIT : POINT_NOT_IN_ALL_RUNS;
    size_t listed = 0;
    slice_each(edge, line->edges)
        listed +=
            is_listed(comparison, edge->state,
                      are_same ? twin->edges.begin[edge - line->edges.begin].state : fallback);
    return listed;
}

/*
 * Copies the file's lines to `lines`, where those to be listed are hit. `branches` gets the numbers
 * of the others that have edges to be listed. `twin` may be NULL.
 */
static void compare_lines(struct comparison *comparison, const struct covered_file *file,
                          const struct covered_file *twin, struct covered_line **lines,
                          uint32_t **branches)
{
    const struct covered_line *next = twin ? twin->lines.begin : NULL;
    const struct covered_line *end = twin ? twin->lines.end : NULL;
    slice_each(line, file->lines) {
        while (next != end && next->number < line->number)
            next++;
        const struct covered_line *match =
            next != end && next->number == line->number ? next : NULL;
        bool listed =
            is_listed(comparison, line->state, match ? match->state : POINT_NOT_IN_ALL_RUNS);
        size_t edges = comparison->other->edges ? compare_edges(comparison, line, match) : 0;
        arrput(*lines, ((struct covered_line){.number = line->number, .state = listed}));
        if (edges && !listed)
            arrput(*branches, line->number);
        comparison->lines += listed;
        comparison->branches += edges;
        if (match)
            note_excess(&comparison->busier_lines,
                        (struct excess){file, NULL, line->number, line->count, match->count});
    }
}

struct named_result {
    char *key;
    uint8_t state;
    uint64_t count;
};

static const char **compare_functions(struct comparison *comparison,
                                      const struct covered_file *file, struct named_result *results)
{
    const char **titles = NULL;
    slice_each(function, file->functions) {
        const struct named_result *match = results ? shgetp_null(results, function->name) : NULL;
        if (is_listed(comparison, function->state, match ? match->state : POINT_NOT_IN_ALL_RUNS))
            arrput(titles, function->title);
        if (match)
            note_excess(&comparison->busier_functions,
                        (struct excess){file, function->title, function->line, function->count,
                                        match->count});
    }
    comparison->functions += arrlenu(titles);
    return titles;
}

static void add_results(struct named_result **results, const struct covered_file *file)
{
    slice_each(function, file->functions) {
        struct named_result result = shgets(*results, function->name);
        result = (struct named_result){function->name, state_join(result.state, function->state),
                                       count_add(result.count, function->count)};
        shputs(*results, result);
    }
}

/* Functions are compared by name with any version of the file, lines only with the same text. */
static void compare_file(FILE *stream, struct comparison *comparison,
                         const struct covered_file *file)
{
    const struct covered_file *twin = NULL;
    struct named_result *results = NULL;
    struct versions versions = coverage_versions(comparison->other, file->location);
    slice_each(version, versions) {
        twin = have_same_text(comparison, file, version) ? version : twin;
        add_results(&results, version);
    }
    size_t before = comparison->lines;
    SCOPED_ARRAY struct covered_line *lines = NULL;
    SCOPED_ARRAY uint32_t *branches = NULL;
    compare_lines(comparison, file, twin, &lines, &branches);
    SCOPED_ARRAY const char **titles = compare_functions(comparison, file, results);
    bool has_other_text = !twin && shlen(results) > 0;
    shfree(results);
    if (!titles && !branches && comparison->lines == before)
        return;
    fprintf(stream, "  %s%s", file->name,
            has_other_text && lines ? " (not the same source in both)" : "");
    if (lines)
        print_ranges(stream, ": ", lines, lines + arrlenu(lines), POINT_HIT, SIZE_MAX);
    array_each(number, branches)
        fprintf(stream, "%s%u", number == branches ? "; branches on " : ", ", *number);
    fputc('\n', stream);
    array_each(title, titles)
        fprintf(stream, "    %s\n", *title);
}

static int compare_excesses(const void *left, const void *right)
{
    const struct excess *one = left;
    const struct excess *other = right;
    int order = ORDER(count_value(other->count) - other->other_count,
                      count_value(one->count) - one->other_count);
    return order ?: ORDER(one->file, other->file) ?: ORDER(one->line, other->line);
}

static void print_excesses(FILE *stream, struct excess *excesses)
{
    array_sort(excesses, compare_excesses);
    for (size_t index = 0; index < arrlenu(excesses) && index < MOST_EXCESSES; index++) {
        const struct excess *excess = &excesses[index];
        fprintf(stream, "  %s:%u%s%s: %s against %" PRIu64 "\n", excess->file->name, excess->line,
                excess->title ? " " : "", excess->title ?: "",
                phrase_runs(excess->count, excess->title ? "call" : "time").text,
                excess->other_count);
    }
}

static void comparison_deinit(struct comparison *comparison)
{
    arrfree(comparison->busier_lines);
    arrfree(comparison->busier_functions);
}

void difference_print(FILE *stream, const struct coverage *one, const char *one_name,
                      const struct coverage *other, const char *other_name)
{
    for (int unwatched = 0; unwatched < 2; unwatched++) {
        SCOPED(comparison_deinit)
        struct comparison comparison = {.one = one, .other = other, .unwatched = unwatched};
        SCOPED_MEMORY char *text = NULL;
        size_t size = 0;
        FILE *details = open_memstream(&text, &size);
        if (!details)
            abort();
        array_each(file, one->files)
            compare_file(details, &comparison, file);
        fclose(details);
        if (!unwatched || size)
            print_line(
                stream, "Ran in %s, %s in %s: %s", one_name,
                unwatched ? "unobserved or absent" : "not", other_name,
                phrase_amounts(comparison.lines, comparison.functions, comparison.branches, ", ")
                    .text);
        fputs(text, stream);
        if (!unwatched || (!comparison.busier_lines && !comparison.busier_functions))
            continue;
        print_line(stream, "Ran more often in %s than in %s: %s, led by", one_name, other_name,
                   phrase_amounts(arrlenu(comparison.busier_lines),
                                  arrlenu(comparison.busier_functions), 0, ", ")
                       .text);
        print_excesses(stream, comparison.busier_functions);
        print_excesses(stream, comparison.busier_lines);
    }
}
