/* The dead-code list: files and functions that were watched throughout and never ran. */
#include "user/reports/caveats.h"
#include "user/reports/formats.h"
#include "user/reports/words.h"

struct entry {
    size_t lines;
    uint64_t bytes;
    const struct covered_file *file;
    const struct covered_function *function; /* NULL for a whole file */
};

struct key_set {
    char *key;
    bool value;
};

/*
 * Deleting a function deletes the other instances of its template, which start on the same line,
 * and its namesake in another build's version of the file.
 */
static char *key_of(const struct coverage *coverage, const struct covered_function *function,
                    bool by_line)
{
    if (by_line && function->line)
        return string_format("%u:%u", function->file, function->line);
    return string_format("%s\n%s", coverage->files[function->file].location, function->name);
}

static struct key_set *list_living(const struct coverage *coverage)
{
    struct key_set *living = NULL;
    sh_new_arena(living);
    array_each(function, coverage->functions) {
        if (function->state == POINT_NOT_HIT &&
            function->lines.missed == tally_total(function->lines))
            continue;
        for (int by_line = 0; by_line < 2; by_line++) {
            SCOPED_MEMORY char *key = key_of(coverage, function, by_line);
            shput(living, key, true);
        }
    }
    return living;
}

static bool is_dead(const struct coverage *coverage, struct key_set *living,
                    const struct covered_function *function)
{
    SCOPED_MEMORY char *name = key_of(coverage, function, false);
    SCOPED_MEMORY char *place = key_of(coverage, function, true);
    return shgeti(living, name) < 0 && shgeti(living, place) < 0;
}

static void list_dead(const struct coverage *coverage, struct entry **files,
                      struct entry **functions)
{
    struct key_set *living = list_living(coverage);
    array_each(file, coverage->files) {
        struct entry whole = {.lines = file->line_tally.missed, .file = file};
        bool all_dead = whole.lines == tally_total(file->line_tally);
        slice_each(function, file->functions) {
            whole.bytes += function->size;
            if (is_dead(coverage, living, function))
                arrput(*functions,
                       ((struct entry){function->lines.missed, function->size, file, function}));
            else
                all_dead = false;
        }
        if (all_dead && !file->is_module && !file->excluded && !coverage->is_patch)
            arrput(*files, whole);
    }
    shfree(living);
}

static int compare_sizes(const void *left, const void *right)
{
    const struct entry *one = left;
    const struct entry *other = right;
    int order = ORDER(other->lines, one->lines) ?: ORDER(other->bytes, one->bytes);
    return order ?: ORDER(one->file, other->file) ?: ORDER(one->function, other->function);
}

static void print_entries(FILE *stream, struct entry *entries, const char *noun)
{
    fprintf(stream, "\n%s never ran%s\n", phrase_count(arrlenu(entries), noun).text,
            entries ? ":\n  Lines    Bytes" : ".");
    array_sort(entries, compare_sizes);
    array_each(entry, entries) {
        fprintf(stream, "%7zu %8ju  ", entry->lines, (uintmax_t)entry->bytes);
        if (entry->function)
            fprintf(stream, "%s  ", entry->function->title);
        fputs(entry->file->name, stream);
        if (entry->function && entry->function->line)
            fprintf(stream, ":%u", entry->function->line);
        fputc('\n', stream);
    }
}

int write_never_run(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    print_gaps(stream, coverage->recording);
    if (!any_watched_from_start(coverage->recording))
        fputs("No process was watched from its start, so start-up code is among what follows.\n",
              stream);
    fprintf(stream, "Watched %s.\n", phrase_watched(coverage->recording).text);
    print_notes(stream, coverage->recording);
    SCOPED_ARRAY struct entry *files = NULL;
    SCOPED_ARRAY struct entry *functions = NULL;
    list_dead(coverage, &files, &functions);
    if (coverage->recording->by_name)
        fputs("\nNo file is listed, as only the functions that --function chose were watched.\n",
              stream);
    else
        print_entries(stream, files, "file");
    print_entries(stream, functions, "function");
    if (coverage->function_tally.unobserved)
        fprintf(stream, "\nNot listed: %s, which may have run.\n",
                phrase_count(coverage->function_tally.unobserved, "unobserved function").text);
    return 0;
}
