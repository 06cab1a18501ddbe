/* The table of output formats. */
#include "user/reports/formats.h"

#include <string.h>

#include "user/reports/questions.h"

static const struct format formats[] = {
    {"table", write_table, FORMAT_NEEDS_NOTHING, NULL},
    {"functions", write_functions, FORMAT_NEEDS_NOTHING, NULL},
    {"source", write_source, FORMAT_NEEDS_LINES, NULL},
    {"never-run", write_never_run, FORMAT_NEEDS_NOTHING, NULL},
    {"tests", write_tests, FORMAT_NEEDS_TESTS, NULL},
    {"html", write_html, FORMAT_NEEDS_NOTHING, "covtrace.html"},
    {"markdown", write_markdown, FORMAT_NEEDS_NOTHING, NULL},
    {"json", write_json, FORMAT_NEEDS_NOTHING, NULL},
    {"lcov", write_lcov, FORMAT_NEEDS_FILES, NULL},
    {"cobertura", write_cobertura, FORMAT_NEEDS_FILES, NULL},
    {"opencover", write_opencover, FORMAT_NEEDS_NOTHING, NULL},
    {"sonar", write_sonar, FORMAT_NEEDS_LINES, NULL},
    {"drcov", write_drcov, FORMAT_NEEDS_NOTHING, NULL},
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

static bool has_watched_source(const struct coverage *coverage)
{
    array_each(file, coverage->files)
        if (file_has_watched_source(file))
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

int format_check(const struct format *format, const struct coverage *coverage, struct error *error)
{
    if (format->needs == FORMAT_NEEDS_TESTS)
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
    if (format->needs != FORMAT_NEEDS_NOTHING && !has_source(coverage))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s needs source files, and none was watched; record a build with debug "
                    "information, or use --format functions or drcov",
                    format->name);
    if (format->needs != FORMAT_NEEDS_NOTHING && !has_watched_source(coverage))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "all the source is unobserved, which %s cannot show; --format table says why",
                    format->name);
    if (format->needs == FORMAT_NEEDS_LINES && !tally_watched(coverage->line_tally))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s needs lines, and only functions were watched; record with --level line",
                    format->name);
    return 0;
}
