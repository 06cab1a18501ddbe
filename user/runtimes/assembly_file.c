/* Opens the very file that a process loaded, finds its symbols, and plans it. */
#include "user/runtimes/assembly_file.h"

#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "user/runtimes/runtime.h"

enum {
    HEADERS_SIZE = 4096,
};

/* The mapping leads to the very file, even if it was replaced or is a bundle of several. */
static int open_mapped(struct assembly_file *file, pid_t thread, uint64_t address, off_t *offset)
{
    SCOPED(mappings_free) struct mapping *mappings = process_read_mappings(thread);
    array_each(mapping, mappings) {
        if (address < mapping->start || address >= mapping->end || !mapping->inode)
            continue;
        *offset = (off_t)(mapping->offset + (address - mapping->start));
        /* One in a bundle has only a name, and its PDB lies beside the bundle. */
        if (*file->path != '/' && *mapping->path == '/')
            free(take(file->path,
                      string_format("%.*s%s", (int)(basename(mapping->path) - mapping->path),
                                    mapping->path, file->path)));
        return process_open_mapping(thread, mapping);
    }
    errno = ENOENT;
    return -1;
}

int assembly_file_init(struct assembly_file *file, pid_t pid, const char *path, uint64_t address,
                       struct error *error)
{
    pid_t thread = process_live_thread(pid);
    off_t offset = 0;
    *file = (struct assembly_file){string_copy(path), .root = process_open(thread, "root", O_PATH)};
    SCOPED_DESCRIPTOR int descriptor = address ? open_mapped(file, thread, address, &offset)
                                               : file_open_in_root(file->root, file->path);
    uint8_t headers[HEADERS_SIZE];
    ssize_t size = descriptor < 0 ? -1 : pread(descriptor, headers, sizeof(headers), offset);
    if (size < 0 && errno == ENOENT)
        return fail(error, ERROR_BAD_INPUT, "%s was loaded from memory, not from a file",
                    file->path);
    if (size < 0)
        return fail_errno(error, "cannot read %s", file->path);
    uint64_t extent = assembly_extent(reader_make(headers, size));
    if (extent > ASSEMBLY_SIZE_LIMIT)
        return fail(error, ERROR_TOO_LARGE, "%s is larger than %d MiB", file->path,
                    ASSEMBLY_SIZE_LIMIT >> 20);
    file->content = memory_resize(NULL, extent);
    size = pread(descriptor, file->content, extent, offset);
    return assembly_init(&file->assembly, reader_make(file->content, size < 0 ? 0 : size),
                         file->path, error);
}

void assembly_file_deinit(struct assembly_file *file)
{
    guard_close(&file->root);
    free(file->path);
    free(file->content);
}

/* The runtime relies on what the core library's methods compile to. */
bool assembly_is_selected(const struct settings *settings, const char *path)
{
    if (strcmp(basename(path), "System.Private.CoreLib.dll") == 0)
        return false;
    return settings->modules ? settings_select(settings, path, MODULE_LIBRARY)
                             : !runtime_owns_assembly(path);
}

static int find_lines(const struct assembly_file *file, const struct settings *settings,
                      struct managed_lines *lines, struct error *damage, struct error *error)
{
    bool is_damaged =
        managed_lines_find(lines, &file->assembly, file->root, settings->debug_folders, error);
    if (lines->methods)
        return 0;
    if (settings->given.level == COVTRACE_LEVEL_LINE)
        return is_damaged ? -1
                          : fail(error, ERROR_BAD_INPUT,
                                 "%s has no symbols, so no lines; put its portable PDB beside it, "
                                 "give --debug-dir, or use --level function",
                                 file->path);
    if (is_damaged)
        *damage = *error;
    /* A library that comes without symbols is as a rule someone else's. */
    if (!is_damaged && !settings->modules && !file->assembly.is_program)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s has no symbols; put its portable PDB beside it, or name it with --module",
                    file->path);
    return 0;
}

int assembly_file_plan(const struct assembly_file *file, const struct settings *settings,
                       struct managed_plan *plan, struct error *damage, struct error *error)
{
    struct managed_plan_options options = {
        settings->given.level == COVTRACE_LEVEL_FUNCTION ? LEVEL_FUNCTION : LEVEL_LINE,
        &settings->filter, settings->test_functions, settings->given.branches,
        settings->given.counts};
    SCOPED(managed_lines_deinit) struct managed_lines lines = {0};
    return find_lines(file, settings, &lines, damage, error)
               ?: managed_plan_init(plan, &file->assembly, &lines, &options, error);
}
