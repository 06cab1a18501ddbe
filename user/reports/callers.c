/* "Who still calls this?", answered with the stack at a function's first hit. */
#include <fnmatch.h>
#include <string.h>

#include "user/reports/questions.h"
#include "user/reports/words.h"

static bool matches(const struct covered_function *function, const char *glob)
{
    /* A C++ function can be asked for without its parameters. */
    size_t length = strlen(glob);
    if (strncmp(function->title, glob, length) == 0 &&
        (!function->title[length] || function->title[length] == '('))
        return true;
    return fnmatch(glob, function->title, 0) == 0 || fnmatch(glob, function->name, 0) == 0;
}

static void print_stack(FILE *stream, const struct recorded_stack *stack)
{
    array_each(frame, stack->frames) {
        if (frame->file)
            print_line(stream, "  %s  %s:%u", frame->function, frame->file, frame->line);
        else
            print_line(stream, "  %s", frame->function);
    }
    if (stack->cut)
        fputs("  (the outer frames are missing)\n", stream);
}

static void print_function(FILE *stream, const struct coverage *coverage,
                           const struct covered_function *function)
{
    fprintf(stream, "%s (%s", function->title, coverage->files[function->file].name);
    if (function->line)
        fprintf(stream, ":%u", function->line);
    if (state_is_unobserved(function->state)) {
        fprintf(stream, ") is unobserved, because %s.\n", reason_text(function->state));
    } else if (function->state == POINT_NOT_HIT) {
        fprintf(stream, ") did not run. Watched %s.\n", phrase_watched(coverage->recording).text);
    } else if (function->stack) {
        fputs(") first ran with this stack:\n", stream);
        print_stack(stream, function->stack);
    } else {
        fputs(") ran, but no stack was kept; record with --stacks.\n", stream);
    }
}

int answer_callers(struct answer *answer, const struct coverage *coverage, const char *glob,
                   struct error *error)
{
    bool found = false;
    array_each(function, coverage->functions) {
        if (matches(function, glob)) {
            print_function(answer->stream, coverage, function);
            found = true;
        }
    }
    if (!found)
        return fail(error, ERROR_BAD_INPUT,
                    "no function matches '%s'; --format functions lists them", glob);
    return 0;
}
