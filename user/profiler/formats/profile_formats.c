/* The table of profile formats. */
#include "user/profiler/formats/profile_formats.h"
#include "base/memory.h"

/* The first row is the default. */
static const struct profile_format formats[] = {
    {"top", {NULL}, true, profile_write_top},
    {"folded", {".folded"}, true, profile_write_folded},
    {"pprof", {".pb.gz", ".pprof"}, false, profile_write_pprof},
    {"flamegraph", {".html"}, false, profile_write_flamegraph},
};

static bool suits(const struct profile_format *format, const char *path)
{
    for (const char *const *extension = format->extensions; path && *extension; extension++)
        if (strlen(path) > strlen(*extension) &&
            strcmp(path + strlen(path) - strlen(*extension), *extension) == 0)
            return true;
    return false;
}

int profile_format_find(const struct profile_format **format, const char *name, const char *path,
                        struct error *error)
{
    SCOPED_MEMORY char *names = NULL;
    for (*format = formats; *format < formats + COUNT_OF(formats); ++*format) {
        if (name ? strcmp(name, (*format)->name) == 0 : suits(*format, path))
            return 0;
        SCOPED_MEMORY char *before = names;
        names = string_format("%s%s%s", before ?: "", before ? ", " : "", (*format)->name);
    }
    *format = formats;
    return name ? fail(error, ERROR_USAGE, "there is no format '%s'; choose from %s", name, names)
                : 0;
}
