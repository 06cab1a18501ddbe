/* The table of output formats. */
#include "user/reports/formats.h"

#include <string.h>

#include "user/reports/span_index.h"
#include "user/reports/words.h"

static const struct format formats[] = {
    {"table", write_table, 0, NULL},
    {"functions", write_functions, 0, NULL},
    {"source", write_source, FORMAT_NEEDS_FILES | FORMAT_NEEDS_LINES, NULL},
    {"never-run", write_never_run, 0, NULL},
    {"tests", write_tests, FORMAT_NEEDS_TESTS, NULL},
    {"html", write_html, 0, "covtrace.html"},
    {"markdown", write_markdown, 0, NULL},
    {"json", write_json, 0, NULL},
    {"lcov", write_lcov, FORMAT_NEEDS_FILES | FORMAT_NEEDS_WATCHED, NULL},
    {"cobertura", write_cobertura, FORMAT_NEEDS_FILES | FORMAT_NEEDS_WATCHED, NULL},
    {"opencover", write_opencover, FORMAT_NEEDS_WATCHED, NULL},
    {"sonar", write_sonar, FORMAT_NEEDS_FILES | FORMAT_NEEDS_LINES | FORMAT_NEEDS_WATCHED, NULL},
    {"drcov", write_drcov, 0, NULL},
};

int format_find(const struct format **format, const char *name, struct error *error)
{
    for (*format = formats; *format < formats + COUNT_OF(formats); ++*format)
        if (strcmp((*format)->name, name) == 0)
            return 0;
    error_format(error, ERROR_USAGE, "'%s' is not one of %s", name, formats->name);
    for (size_t index = 1; index < COUNT_OF(formats); index++)
        error_format(error, ERROR_USAGE, "%s, %s", error->message, formats[index].name);
    return -1;
}

static bool has_source(const struct coverage *coverage)
{
    array_each(file, coverage->files)
        if (!file->is_module)
            return true;
    return false;
}

static bool has_line_level(const struct recording *recording)
{
    array_each(module, recording->modules)
        if (module->level == LEVEL_LINE && arrlenu(module->layout.points))
            return true;
    return false;
}

/* Fails, with the commonest reason, if all that the format has a place for is unobserved. */
static int require_watched(const struct format *format, const struct coverage *coverage,
                           struct error *error)
{
    size_t states[POINT_STATE_COUNT] = {0};
    array_each(line, coverage->lines)
        states[line->state]++;
    array_each(function, coverage->functions)
        states[function->state] +=
            !(format->needs & FORMAT_NEEDS_LINES) &&
            !(format->needs & FORMAT_NEEDS_FILES && coverage->files[function->file].is_module);
    if (states[POINT_HIT] || states[POINT_NOT_HIT])
        return 0;
    int commonest = POINT_HIT + 1;
    for (int reason = commonest; reason < POINT_STATE_COUNT; reason++)
        commonest = states[reason] > states[commonest] ? reason : commonest;
    return fail(error, ERROR_NOTHING_TO_TRACE,
                "%s would be empty, as the code is unobserved: %s; --format table shows it",
                format->name, reason_text(commonest));
}

int format_check(const struct format *format, const struct coverage *coverage, struct error *error)
{
    if (format->needs & FORMAT_NEEDS_TESTS)
        return require_tests(coverage, error);
    /* That a change touches no code is a true answer, if lines were recorded at all. */
    if (coverage->is_patch && has_line_level(coverage->recording))
        return 0;
    if (coverage->is_patch)
        return fail(
            error, ERROR_NOTHING_TO_TRACE,
            "--patch needs lines, and only functions were watched; record with --level line");
    if (!coverage->files)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "there is nothing to report: the recording holds no code, or all is excluded");
    if (format->needs & FORMAT_NEEDS_FILES && !has_source(coverage))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s needs source files, and none was watched; record a build with debug "
                    "information, or use --format functions or drcov",
                    format->name);
    if (format->needs & FORMAT_NEEDS_LINES && !coverage->lines)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s needs lines, and only functions were watched; record with --level line",
                    format->name);
    return format->needs & FORMAT_NEEDS_WATCHED ? require_watched(format, coverage, error) : 0;
}
