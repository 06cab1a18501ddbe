/* Coverage by test: the list of tests, who ran a line, and which tests a patch affects. */
#include <fnmatch.h>
#include <string.h>

#include "user/reports/formats.h"
#include "user/reports/questions.h"
#include "user/reports/span_index.h"
#include "user/reports/words.h"

/* The lines and functions whose tests are wanted. */
struct selection {
    const struct coverage *coverage;
    bool *lines, *functions;
    const struct covered_file *whole_file; /* the last of which all is selected */
    bool everything;
    bool doubtful; /* some of it was not watched */
};

int require_tests(const struct coverage *coverage, struct error *error)
{
    if (arrlenu(coverage->recording->spans.names))
        return 0;
    return fail(error, ERROR_BAD_INPUT,
                "the recording has no tests; name them while recording, with covtrace ctl mark");
}

int write_tests(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    SCOPED(span_index_deinit) struct span_index index = span_index_make(coverage);
    fputs("  Lines  Functions  Test\n", stream);
    for (uint32_t test = 0; test < arrlenu(index.names); test++) {
        SCOPED_ARRAY uint32_t *lines = span_index_items_of(&index, index.lines, test);
        SCOPED_ARRAY uint32_t *functions = span_index_items_of(&index, index.functions, test);
        fprintf(stream, "%7zu  %9zu  %s\n", arrlenu(lines), arrlenu(functions), index.names[test]);
    }
    return 0;
}

static struct selection selection_make(const struct coverage *coverage)
{
    return (struct selection){
        .coverage = coverage,
        .lines = memory_allocate(arrlenu(coverage->lines), sizeof(bool)),
        .functions = memory_allocate(arrlenu(coverage->functions), sizeof(bool)),
    };
}

static void selection_deinit(struct selection *selection)
{
    free(selection->lines);
    free(selection->functions);
}

static void print_tests(struct answer *answer, const struct selection *selection)
{
    char **names = selection->everything ? spans_named(selection->coverage)
                                         : spans_that_ran(selection->coverage, selection->lines,
                                                          selection->functions);
    array_each(name, names)
        fprintf(answer->stream, "%s\n", *name);
    if (selection->doubtful && !selection->everything)
        arrput(answer->doubts,
               string_copy("some of that code was unobserved, so other tests may run it too"));
    else if (!names)
        arrput(answer->doubts, string_copy("no test ran that code"));
    strings_free(names);
}

static const struct covered_line *find_line(const struct covered_file *file, uint32_t number)
{
    slice_each(line, file->lines)
        if (line->number >= number)
            return line->number == number ? line : NULL;
    return NULL;
}

int answer_who(struct answer *answer, const struct coverage *coverage, const char *place,
               struct error *error)
{
    const char *colon = strrchr(place, ':');
    char *end = NULL;
    long number = colon ? strtol(colon + 1, &end, 10) : 0;
    if (number <= 0 || number > UINT32_MAX || *end)
        return fail(error, ERROR_USAGE, "--who: '%s' is not FILE:LINE", place);
    SCOPED_MEMORY char *name = string_format("%.*s", (int)(colon - place), place);
    const char *location;
    if (require_tests(coverage, error) || coverage_find(coverage, name, &location, error))
        return -1;
    if (!location)
        return fail(error, ERROR_BAD_INPUT,
                    "the recording has no file %s; covtrace report lists its files", name);

    SCOPED(selection_deinit) struct selection selection = selection_make(coverage);
    const struct covered_file *file = coverage_file_at(coverage, location);
    const struct covered_line *line = find_line(file, number);
    if (!line)
        return fail(error, ERROR_BAD_INPUT,
                    "no code was recorded for line %ld of %s; --format source shows the lines that "
                    "have some",
                    number, file->name);
    selection.lines[line - coverage->lines] = true;
    selection.doubtful = line->partial;
    print_tests(answer, &selection);
    return 0;
}

static void select_function(struct selection *selection, const struct covered_function *function)
{
    selection->functions[function - selection->coverage->functions] = true;
    selection->doubtful |= state_is_unobserved(function->state);
}

/* What a header holds outside its functions may reach any code at all. */
static bool is_header(const char *path)
{
    return fnmatch("*.@(h|hh|hpp|hxx|inc|def|inl|ipp)", path, FNM_EXTMATCH) == 0;
}

/* For a change that has no code of its own: the functions around it, or else the whole file. */
static void select_around(struct selection *selection, const struct covered_file *file,
                          uint32_t first, uint32_t last)
{
    if (file == selection->whole_file)
        return;
    bool found = false;
    slice_each(function, file->functions) {
        if (function->line <= first && last <= function->last_line) {
            select_function(selection, function);
            found = true;
        }
    }
    if (found)
        return;
    selection->whole_file = file;
    selection->everything |= is_header(file->location);
    slice_each(function, file->functions)
        select_function(selection, function);
    slice_each(line, file->lines)
        selection->lines[line - selection->coverage->lines] = true;
}

static void select_change(struct selection *selection, const struct covered_file *file,
                          const struct patch_file *change)
{
    const struct covered_line *line = file->lines.begin;
    array_each(range, change->before.lines) {
        for (uint32_t number = range->first; number <= range->last; number++) {
            while (line != file->lines.end && line->number < number)
                line++;
            bool has_code = line != file->lines.end && line->number == number;
            if (has_code)
                selection->lines[line - selection->coverage->lines] = true;
            if (!has_code || line->partial)
                select_around(selection, file, number, number);
        }
    }
    array_each(after, change->insertions)
        select_around(selection, file, *after, *after + 1);
}

int answer_affected(struct answer *answer, const struct coverage *coverage,
                    const struct patch_file *patch, struct error *error)
{
    if (require_tests(coverage, error))
        return -1;
    SCOPED(selection_deinit) struct selection selection = selection_make(coverage);
    array_each(change, patch) {
        const char *path = change->before.path, *location;
        if (coverage_find_patched(coverage, path, &location, error) ||
            (path && !location &&
             coverage_find_patched(coverage, change->after.path, &location, error)))
            return -1;
        /* Every version of the file counts, since a test may have run only in another build. */
        struct versions versions = coverage_versions(coverage, location);
        slice_each(file, versions)
            select_change(&selection, file, change);
        if (path && !location && is_header(path))
            selection.everything = true;
        else if (path && !location)
            arrput(answer->doubts,
                   string_format("%s is not in the recording, so its tests are unknown", path));
    }
    print_tests(answer, &selection);
    return 0;
}
