/* Which tests ran a line, and which tests a patch affects. */
#include <fnmatch.h>
#include <string.h>

#include "user/reports/questions.h"
#include "user/reports/span_index.h"

/* The lines and functions whose tests are wanted. */
struct selection {
    const struct coverage *coverage;
    bool *lines, *functions;
    bool everything;
    bool doubtful; /* some of it was not watched */
};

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

static void select_file(struct selection *selection, const struct covered_file *file)
{
    selection->everything |= is_header(file->location);
    slice_each(function, file->functions)
        select_function(selection, function);
    slice_each(line, file->lines)
        selection->lines[line - selection->coverage->lines] = true;
}

static int compare_places(const void *left, const void *right)
{
    const struct line_range *one = left, *other = right;
    return ORDER(one->first, other->first) ?: ORDER(one->last, other->last);
}

/*
 * For changes that have no code of their own: the functions around them, or else the whole file.
 * A place is one line or two neighbours, so sorted places both begin and end in order.
 */
static void select_around(struct selection *selection, const struct covered_file *file,
                          struct line_range *places)
{
    array_sort(places, compare_places);
    size_t enclosed = 0; /* the places before this one all lie in functions */
    slice_each(function, file->functions) {
        size_t begin = array_lower_bound(places, first, function->line);
        size_t end = array_lower_bound(places, last, (uint64_t)function->last_line + 1);
        if (begin < end)
            select_function(selection, function);
        if (begin <= enclosed && enclosed < end)
            enclosed = end;
    }
    if (enclosed < arrlenu(places))
        select_file(selection, file);
}

static void select_change(struct selection *selection, const struct covered_file *file,
                          const struct patch_file *change)
{
    SCOPED_ARRAY struct line_range *places = NULL;
    const struct covered_line *line = file->lines.begin;
    array_each(range, change->before.lines) {
        for (uint32_t number = range->first; number <= range->last; number++) {
            while (line != file->lines.end && line->number < number)
                line++;
            bool has_code = line != file->lines.end && line->number == number;
            if (has_code)
                selection->lines[line - selection->coverage->lines] = true;
            if (!has_code || line->partial)
                arrput(places, ((struct line_range){number, number}));
        }
    }
    array_each(after, change->insertions)
        arrput(places, ((struct line_range){*after, *after + 1}));
    select_around(selection, file, places);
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
