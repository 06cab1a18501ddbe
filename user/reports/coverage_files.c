/* The files of the view: where each is now, which are the same text, and what they are called. */
#include <string.h>

#include "base/paths.h"
#include "base/text.h"
#include "user/reports/markers.h"
#include "user/reports/steps.h"
#include "user/store/checksum.h"

/* One module's mention of a file. */
struct mention {
    struct covered_file file;
    uint32_t *index;
};

/* What follows `folder` in `path`, or NULL if `path` lies elsewhere. */
static const char *below(const char *path, const char *folder, size_t length)
{
    while (length && folder[length - 1] == '/')
        length--;
    if (strncmp(path, folder, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    return path + length + (path[length] == '/');
}

static const char *below_root(const char *path, const char *root)
{
    return below(path, root, strlen(root));
}

static char *apply_maps(const char *path, char *const *maps, const char *here)
{
    array_each(map, maps) {
        const char *target = strchr(*map, '=') + 1;
        const char *rest = below(path, *map, target - 1 - *map);
        if (rest) {
            SCOPED_MEMORY char *folder = path_join(here, target);
            return path_join(folder, rest);
        }
    }
    return NULL;
}

static enum source_status status_at(const char *path, const struct layout_file *version)
{
    SCOPED(source_deinit) struct source source = {0};
    return source_load(&source, path, version);
}

/*
 * Looks under `root` for the longest end of the path that holds the recorded text. Failing that,
 * any file of that name will do, unless the original is still there.
 */
static char *find_under_root(const struct layout_file *version, const char *root)
{
    SCOPED_MEMORY char *nearest = NULL;
    for (const char *end = version->path; end; end = strchr(end + 1, '/')) {
        SCOPED_MEMORY char *candidate = path_join(root, end + 1);
        enum source_status status = status_at(candidate, version);
        if (status == SOURCE_SAME)
            return take(candidate, NULL);
        if (status != SOURCE_MISSING && !nearest)
            nearest = take(candidate, NULL);
    }
    return nearest && access(version->path, F_OK) != 0 ? take(nearest, NULL) : NULL;
}

static char *locate(const struct layout_file *version, const char *root, const char *here,
                    char *const *maps)
{
    char *location = apply_maps(version->path, maps, here);
    if (!location && root && *version->path == '/' && !below_root(version->path, root))
        location = find_under_root(version, root);
    return location ?: path_join(root ?: here, version->path);
}

static void mention_files(struct mention **mentions, struct covered_module *module,
                          const char *root, const char *here, char *const *maps)
{
    static const struct layout_file no_version;
    const struct recorded_module *recorded = module->recorded;
    const struct layout_file *versions = recorded->layout.files;
    module->files = memory_allocate(arrlenu(versions) + 1, sizeof(*module->files));
    array_each(version, versions) {
        struct covered_file file = {.location = locate(version, root, here, maps),
                                    .version = version,
                                    .status = SOURCE_UNVERIFIED};
        if (checksum_is_disputed(version))
            file.origin = recorded->identity;
        else
            file.origin = version->has_checksum || !recorded->origin ? "" : recorded->origin;
        arrput(*mentions, ((struct mention){file, &module->files[version - versions]}));
    }
    struct covered_file own = {.location = string_copy(recorded->path),
                               .is_module = true,
                               .status = SOURCE_MISSING,
                               .version = &no_version,
                               .origin = recorded->identity};
    arrput(*mentions, ((struct mention){own, &module->files[arrlenu(versions)]}));
}

static int compare_files(const void *left, const void *right)
{
    const struct covered_file *one = left;
    const struct covered_file *other = right;
    int order = strcmp(one->location, other->location) ?: one->is_module - other->is_module;
    order = order ?: other->version->has_checksum - one->version->has_checksum;
    if (!order && one->version->has_checksum)
        order = memcmp(one->version->checksum, other->version->checksum, CHECKSUM_SIZE);
    return order ?: strcmp(one->origin, other->origin);
}

static void list_files(struct coverage *coverage, const char *here, char *const *maps)
{
    SCOPED_ARRAY struct mention *mentions = NULL;
    array_each(module, coverage->modules)
        mention_files(&mentions, module, coverage->root, here, maps);
    array_sort(mentions, compare_files);
    array_each(mention, mentions) {
        if (coverage->files && compare_files(&arrlast(coverage->files), &mention->file) == 0)
            free(mention->file.location);
        else
            arrput(coverage->files, mention->file);
        *mention->index = arrlenu(coverage->files) - 1;
    }
}

/* Makes `path` its own folder, or returns false at the top. */
static bool climb(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

static char *repository_root(const struct coverage *coverage, const char *here)
{
    SCOPED_MEMORY char *folder = string_copy(here);
    do {
        SCOPED_MEMORY char *marker = string_format("%s/.git", folder);
        if (access(marker, F_OK) != 0)
            continue;
        array_each(file, coverage->files)
            if (!file->is_module && below_root(file->location, folder))
                return take(folder, NULL);
    } while (climb(folder));
    return NULL;
}

static char *common_folder(const struct coverage *coverage)
{
    char *folder = NULL;
    array_each(file, coverage->files) {
        if (file->is_module)
            continue;
        if (!folder)
            climb(folder = string_copy(file->location));
        while (!below_root(file->location, folder) && climb(folder))
            continue;
    }
    return folder ?: string_copy("");
}

static int attach_patch(struct coverage *coverage, const struct patch_file *patch,
                        struct error *error)
{
    array_each(change, patch) {
        const char *location;
        if (coverage_find_patched(coverage, change->after.path, &location, error))
            return -1;
        struct versions versions = coverage_versions(coverage, location);
        slice_each(file, versions)
            file->change = change;
    }
    return 0;
}

static void examine(struct covered_file *file, bool obeys_markers)
{
    SCOPED(source_deinit) struct source source = {0};
    file->status = source_load(&source, file->location, file->version);
    if (obeys_markers && source_is_usable(file->status)) {
        file->excluded = markers_find(&source, "");
        file->excluded_branches = markers_find(&source, "BR_");
    }
}

static bool matches(char *const *globs, const struct covered_file *file, const char *root)
{
    return text_matches_any(globs, file->location) ||
           text_matches_any(globs, below_root(file->location, root) ?: file->location) ||
           text_matches_any(globs, basename(file->location));
}

static bool is_wanted(const struct covered_file *file, const char *root,
                      const struct coverage_options *options)
{
    return (!options->includes || matches(options->includes, file, root)) &&
           !matches(options->excludes, file, root);
}

int coverage_gather_files(struct coverage *coverage, const struct coverage_options *options,
                          struct error *error)
{
    if (options->source_root && !(coverage->root = realpath(options->source_root, NULL)))
        return fail_errno(error, "cannot use %s as the source root", options->source_root);
    SCOPED_MEMORY char *here = getcwd(NULL, 0) ?: string_copy("/");
    list_files(coverage, here, options->path_maps);
    if (!coverage->root)
        coverage->root = repository_root(coverage, here) ?: common_folder(coverage);
    coverage->is_patch = options->keeps_patch_only;
    if (coverage->is_patch && attach_patch(coverage, options->patch, error))
        return -1;
    array_each(file, coverage->files) {
        if (!is_wanted(file, coverage->root, options))
            ranges_add(&file->excluded, 0, UINT32_MAX);
        else if (options->reads_sources && !file->is_module &&
                 (file->change || !coverage->is_patch))
            examine(file, options->obeys_markers);
    }
    return 0;
}

/* Of the versions at one location, the one that best fits the text there keeps the plain name. */
static void name_versions(struct covered_file *first, const struct covered_file *end,
                          const char *root)
{
    const struct covered_file *best = first;
    for (const struct covered_file *file = first; file < end; file++)
        if (file->status > best->status)
            best = file;
    int number = 1;
    for (struct covered_file *file = first; file < end; file++) {
        file->path = text_printable(file->location);
        if (file != best) {
            SCOPED_MEMORY char *plain = file->path;
            file->path = string_format("%s@%d", plain, ++number);
        }
        /* Making text printable keeps its length. */
        const char *rest = *root ? below_root(file->location, root) : NULL;
        file->name = file->path + (rest && *rest ? rest - file->location : 0);
    }
}

void coverage_settle_files(struct coverage *coverage)
{
    size_t kept = 0;
    array_each(file, coverage->files) {
        if (file->lines.begin == file->lines.end && file->functions.begin == file->functions.end) {
            free(file->location);
            arrfree(file->excluded);
            arrfree(file->excluded_branches);
            continue;
        }
        slice_each(line, file->lines)
            line->file = kept;
        slice_each(function, file->functions)
            function->file = kept;
        coverage->files[kept++] = *file;
    }
    arrsetlen(coverage->files, kept);
    if (!kept)
        arrfree(coverage->files);
    array_each(module, coverage->modules)
        free(take(module->files, NULL));
    for (size_t first = 0, end = 0; first < kept; first = end) {
        while (end < kept &&
               strcmp(coverage->files[end].location, coverage->files[first].location) == 0)
            end++;
        name_versions(&coverage->files[first], &coverage->files[end], coverage->root);
    }
}
