/* The comments by which a source file leaves lines out of a report. */
#include "user/reports/markers.h"

#include <string.h>

#include "base/text.h"

static bool has_marker(const char *line, const char *subject, const char *kind)
{
    static const char *const tools[] = {"LCOV_EXCL_", "GCOVR_EXCL_"};
    for (size_t tool = 0; tool < COUNT_OF(tools); tool++)
        for (const char *at = line; (at = strstr(at, tools[tool]));)
            if (text_starts_with(at += strlen(tools[tool]), subject) &&
                text_starts_with(at + strlen(subject), kind))
                return true;
    return false;
}

struct line_range *markers_find(struct source *source, const char *subject)
{
    if (!memmem(source->text, source->size, "_EXCL_", strlen("_EXCL_")))
        return NULL;
    source_split(source);
    struct line_range *ranges = NULL;
    bool inside = false;
    array_each(line, source->lines) {
        /* As in lcov, a section includes the line that starts it, but not the one that stops it. */
        inside =
            (inside || has_marker(*line, subject, "START")) && !has_marker(*line, subject, "STOP");
        uint32_t number = line - source->lines + 1;
        if (inside || has_marker(*line, subject, "LINE"))
            ranges_add(&ranges, number, number);
    }
    return ranges;
}
