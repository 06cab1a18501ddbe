/* Finds the files of the view by their location, or by what a person or a patch calls them. */
#include "base/paths.h"
#include "user/reports/coverage.h"

struct versions coverage_versions(const struct coverage *coverage, const char *location)
{
    if (!location || !coverage->files)
        return (struct versions){0};
    struct covered_file *low = coverage->files, *end = low + arrlenu(low);
    for (struct covered_file *high = end; low < high;) {
        struct covered_file *middle = low + (high - low) / 2;
        if (strcmp(middle->location, location) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    struct versions versions = {low, low};
    while (versions.end != end && strcmp(versions.end->location, location) == 0)
        versions.end++;
    return versions;
}

const struct covered_file *coverage_file_at(const struct coverage *coverage, const char *location)
{
    const struct covered_file *file = coverage_versions(coverage, location).begin;
    while (file_is_further_version(file))
        file++;
    return file;
}

static bool ends_with_path(const char *path, const char *end)
{
    size_t length = strlen(path), end_length = strlen(end);
    return length > end_length && path[length - end_length - 1] == '/' &&
           strcmp(path + length - end_length, end) == 0;
}

static const char *find_exactly(const struct coverage *coverage, const char *path)
{
    struct versions versions = coverage_versions(coverage, path);
    slice_each(file, versions)
        if (!file->is_module)
            return file->location;
    return NULL;
}

static char *from_root(const struct coverage *coverage, const char *name)
{
    return path_join(*coverage->root ? coverage->root : "/", name);
}

int coverage_find(const struct coverage *coverage, const char *name, const char **location,
                  struct error *error)
{
    SCOPED_MEMORY char *whole = from_root(coverage, name);
    *location = find_exactly(coverage, whole);
    /* A file that exists under that very name is not a short name for another one. */
    if (*location || access(whole, F_OK) == 0)
        return 0;
    SCOPED_MEMORY char *end = path_join("", name);
    array_each(file, coverage->files) {
        if (file->is_module || !ends_with_path(file->location, end))
            continue;
        if (*location && strcmp(*location, file->location) != 0)
            return fail(error, ERROR_BAD_INPUT,
                        "%s could be %s or %s; give more of its path, or --source-root", name,
                        *location, file->location);
        *location = file->location;
    }
    return 0;
}

int coverage_find_patched(const struct coverage *coverage, const char *name, const char **location,
                          struct error *error)
{
    *location = NULL;
    if (!name)
        return 0;
    const char *slash = *name == '/' ? NULL : strchr(name, '/');
    bool from_git = slash == name + 1 && strchr("abciwo", *name);
    if (coverage_find(coverage, from_git ? slash + 1 : name, location, error))
        return -1;
    if (*location || !slash)
        return 0;
    /* diff -ru OLD NEW starts each path with a folder that is no part of the project. */
    SCOPED_MEMORY char *whole = from_root(coverage, name);
    SCOPED_MEMORY char *stripped = from_root(coverage, slash + 1);
    if (from_git || access(whole, F_OK) != 0)
        *location = find_exactly(coverage, from_git ? whole : stripped);
    return 0;
}
