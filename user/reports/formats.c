/* The table of output formats. */
#include "user/reports/formats.h"

#include <string.h>

static const struct format formats[] = {
    {"table", write_table, FORMAT_NEEDS_NOTHING, NULL},
    {"functions", write_functions, FORMAT_NEEDS_NOTHING, NULL},
    {"lcov", write_lcov, FORMAT_NEEDS_FILES, NULL},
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

static bool has_watched_source(const struct coverage *coverage)
{
    array_each(file, coverage->files)
        if (!file->is_module &&
            tally_watched(file->line_tally) + tally_watched(file->function_tally))
            return true;
    return false;
}

int format_check(const struct format *format, const struct coverage *coverage, struct error *error)
{
    /* A change that touches no code is a true answer, and a report on it says so. */
    if (coverage->is_patch)
        return 0;
    if (!coverage->files)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "there is nothing to report: the recording holds no code, or all is excluded");
    if (format->needs != FORMAT_NEEDS_NOTHING && !has_watched_source(coverage))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s needs source files, and none was watched; record a build with debug "
                    "information, or use --format functions or drcov",
                    format->name);
    if (format->needs == FORMAT_NEEDS_LINES && !tally_watched(coverage->line_tally))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s needs lines, and only functions were watched; record with --level line",
                    format->name);
    return 0;
}
