/* Markdown for a pull request: the totals, then the files with most left to cover. */
#include <string.h>

#include "user/reports/caveats.h"
#include "user/reports/formats.h"
#include "user/reports/words.h"

enum {
    MOST_FILES = 100, /* keeps a comment under GitHub's limit of 65,536 characters */
    MOST_RANGES = 8,
};

static int compare_missed(const void *left, const void *right)
{
    const struct covered_file *one = *(const struct covered_file *const *)left;
    const struct covered_file *other = *(const struct covered_file *const *)right;
    int order = ORDER(other->line_tally.missed, one->line_tally.missed);
    return order ?: ORDER(other->function_tally.missed, one->function_tally.missed) ?: ORDER(one, other);
}

static void print_tallies(FILE *stream, const struct coverage *coverage, struct tally lines,
                          struct tally functions, struct tally branches)
{
    const struct tally tallies[] = {lines, functions, branches};
    for (size_t index = 0; index < COUNT_OF(tallies) - !coverage->edges; index++) {
        fprintf(stream, " | %s", phrase_percent(tallies[index]).text);
        if (tally_watched(tallies[index]))
            fprintf(stream, " (%s)", phrase_fraction(tallies[index]).text);
    }
    fprintf(stream, " | %zu | ", tally_total(lines) ? lines.unobserved : functions.unobserved);
}

/* In a code span nothing is markup, and only these two characters could end it. */
static void print_code(FILE *stream, const char *text)
{
    SCOPED_MEMORY char *copy = string_copy(text);
    for (char *at = copy; (at = strpbrk(at, "`|"));)
        *at = '?';
    fprintf(stream, "`%s`", copy);
}

static void quote_gaps(FILE *stream, const struct recording *recording)
{
    char **sentences = describe_gaps(recording);
    if (sentences)
        fprintf(stream, "> **%s**\n", *sentences);
    for (size_t index = 1; index < arrlenu(sentences); index++) {
        fputs("> - ", stream);
        print_code(stream, sentences[index]);
        fputs(index + 1 < arrlenu(sentences) ? "\n" : "\n\n", stream);
    }
    strings_free(sentences);
}

static void print_file(FILE *stream, const struct coverage *coverage,
                       const struct covered_file *file)
{
    fputs("| ", stream);
    print_code(stream, file->name);
    fputs(phrase_source(file).text, stream);
    print_tallies(stream, coverage, file->line_tally, file->function_tally, file->branch_tally);
    print_ranges(stream, "", file->lines.begin, file->lines.end, POINT_NOT_HIT, MOST_RANGES);
    fputs(" |\n", stream);
}

static void print_busiest(FILE *stream, const struct coverage *coverage)
{
    const struct covered_line *line = coverage_busiest_line(coverage);
    if (!line)
        return;
    fprintf(stream, "\nThe busiest line, %u of ", line->number);
    print_code(stream, coverage->files[line->file].name);
    fprintf(stream, ", ran %s.\n", phrase_runs(line->count, "time").text);
}

int write_markdown(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    if (!coverage->files) {
        fputs("### Coverage\n\nThis change touches no line of recorded code.\n", stream);
        return 0;
    }
    quote_gaps(stream, coverage->recording);
    fprintf(stream, "### Coverage: %s of %s%s\n\n",
            phrase_percent(coverage->lines ? coverage->line_tally : coverage->function_tally).text,
            coverage->is_patch ? "changed " : "", coverage->lines ? "lines" : "functions");
    fprintf(stream,
            "| File | Lines | Functions |%s Unobserved | Missed lines |\n"
            "|:--|--:|--:|%s--:|:--|\n| **Total**",
            coverage->edges ? " Branches |" : "", coverage->edges ? "--:|" : "");
    print_tallies(stream, coverage, coverage->line_tally, coverage->function_tally,
                  coverage->branch_tally);
    fputs("|\n", stream);

    SCOPED_ARRAY const struct covered_file **files =
        coverage_sorted_files(coverage, compare_missed);
    for (size_t index = 0; index < arrlenu(files) && index < MOST_FILES; index++)
        print_file(stream, coverage, files[index]);
    if (arrlenu(files) > MOST_FILES)
        fprintf(stream, "\nNot shown: %s.\n",
                phrase_count(arrlenu(files) - MOST_FILES, "more file").text);
    print_busiest(stream, coverage);
    fprintf(stream,
            "\nWatched %s. Unobserved code could not be watched, and is in no percentage.\n",
            phrase_watched(coverage->recording).text);
    return 0;
}
