/* What ran in one recording and not in another. */
#include "user/reports/difference.h"

#include <string.h>

#include "user/reports/words.h"
#include "user/store/checksum.h"

struct comparison {
    const struct coverage *one, *other;
    bool unwatched; /* list what `other` did not watch, rather than what it saw not run */
    size_t lines, functions;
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

/* A copy of the file's lines in which those to be listed are hit. `twin` may be NULL. */
static struct covered_line *compare_lines(struct comparison *comparison,
                                          const struct covered_file *file,
                                          const struct covered_file *twin)
{
    struct covered_line *lines = NULL;
    const struct covered_line *match = twin ? twin->lines.begin : NULL;
    const struct covered_line *end = twin ? twin->lines.end : NULL;
    slice_each(line, file->lines) {
        while (match != end && match->number < line->number)
            match++;
        bool found = match != end && match->number == line->number;
        bool listed =
            is_listed(comparison, line->state, found ? match->state : POINT_NOT_IN_ALL_RUNS);
        arrput(lines, ((struct covered_line){.number = line->number, .state = listed}));
        comparison->lines += listed;
    }
    return lines;
}

struct named_state {
    char *key;
    uint8_t value;
};

static void compare_file(FILE *stream, struct comparison *comparison,
                         const struct covered_file *file)
{
    /* Functions are compared by name with any version of the file, lines only with the same text.
     */
    const struct covered_file *twin = NULL;
    struct named_state *states = NULL;
    array_each(version, comparison->other->files) {
        if (strcmp(version->location, file->location) != 0)
            continue;
        twin = have_same_text(comparison, file, version) ? version : twin;
        slice_each(function, version->functions) {
            uint8_t state = state_join(shget(states, function->name), function->state);
            shput(states, function->name, state);
        }
    }
    size_t before = comparison->lines;
    SCOPED_ARRAY struct covered_line *lines = compare_lines(comparison, file, twin);
    SCOPED_ARRAY const char **titles = NULL;
    slice_each(function, file->functions) {
        ptrdiff_t found = shgeti(states, function->name);
        if (is_listed(comparison, function->state,
                      found < 0 ? POINT_NOT_IN_ALL_RUNS : states[found].value))
            arrput(titles, function->title);
    }
    bool has_other_text = !twin && shlen(states) > 0;
    shfree(states);
    comparison->functions += arrlenu(titles);
    if (!titles && comparison->lines == before)
        return;
    fprintf(stream, "  %s%s", file->name,
            has_other_text && lines ? " (not the same source in both)" : "");
    if (lines)
        print_ranges(stream, ": ", lines, lines + arrlenu(lines), POINT_HIT, SIZE_MAX);
    fputc('\n', stream);
    array_each(title, titles)
        fprintf(stream, "    %s\n", *title);
}

void difference_print(FILE *stream, const struct coverage *one, const char *one_name,
                      const struct coverage *other, const char *other_name)
{
    for (int unwatched = 0; unwatched < 2; unwatched++) {
        struct comparison comparison = {.one = one, .other = other, .unwatched = unwatched};
        SCOPED_MEMORY char *text = NULL;
        size_t size = 0;
        FILE *details = open_memstream(&text, &size);
        if (!details)
            abort();
        array_each(file, one->files)
            compare_file(details, &comparison, file);
        fclose(details);
        if (unwatched && !size)
            continue;
        print_line(stream, "Ran in %s, %s in %s: %s, %s", one_name,
                   unwatched ? "unobserved or absent" : "not", other_name,
                   phrase_count(comparison.lines, "line").text,
                   phrase_count(comparison.functions, "function").text);
        fputs(text, stream);
    }
}
