/* Opens the very file that a process loaded, finds its symbols, and plans it. */
#include "user/runtimes/assembly_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/file.h"
#include "user/runtimes/runtime.h"

enum {
    SHORTEST_HEADERS_SIZE = 512,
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

/* The runtime relies on what the core library's methods compile to. */
static bool is_selected(const struct settings *settings, const char *path)
{
    if (strcmp(basename(path), "System.Private.CoreLib.dll") == 0)
        return false;
    return settings->modules ? settings_select(settings, path, MODULE_LIBRARY)
                             : !runtime_owns_assembly(path);
}

/*
 * Reading all the mappings for each of a framework's assemblies takes time that grows with their
 * square. For one that is only to be identified, the stamp and the sizes in the headers will do.
 */
static int open_if_alike(const struct assembly_file *file, pid_t thread, uint64_t address)
{
    uint8_t stored[SHORTEST_HEADERS_SIZE], loaded[SHORTEST_HEADERS_SIZE];
    SCOPED_DESCRIPTOR int descriptor = file_open_in_root(file->root, file->path);
    SCOPED_DESCRIPTOR int memory = process_open(thread, "mem", O_RDONLY);
    return pread(descriptor, stored, sizeof(stored), 0) == sizeof(stored) &&
                   pread(memory, loaded, sizeof(loaded), (off_t)address) == sizeof(loaded) &&
                   memcmp(stored, loaded, sizeof(stored)) == 0
               ? take(descriptor, -1)
               : -1;
}

static int open_loaded(struct assembly_file *file, pid_t thread, uint64_t address, off_t *offset)
{
    if (!address)
        return file_open_in_root(file->root, file->path);
    int descriptor = file->is_selected ? -1 : open_if_alike(file, thread, address);
    return descriptor >= 0 ? descriptor : open_mapped(file, thread, address, offset);
}

/* Most assemblies are a framework's, of which only the identity is ever read. */
static int map_content(struct assembly_file *file, int descriptor, off_t offset, size_t extent,
                       struct reader *content, struct error *error)
{
    struct stat status;
    size_t lead = offset % getpagesize();
    /* The extra byte is for a file with no sections: a mapping cannot be empty. */
    void *mapping =
        mmap(NULL, lead + extent + 1, PROT_READ, MAP_SHARED, descriptor, offset - (off_t)lead);
    if (mapping == MAP_FAILED)
        return fail_errno(error, "cannot read %s", file->path);
    file->mapping = mapping;
    file->mapping_size = lead + extent + 1;
    file->guard = truncation_guard_begin();
    truncation_guard_narrow(file->guard, mapping, file->mapping_size);
    size_t left = fstat(descriptor, &status) ? 0 : MAX(status.st_size - offset, 0);
    *content = reader_make((char *)mapping + lead, MIN(extent, left));
    return 0;
}

int assembly_file_init(struct assembly_file *file, const struct settings *settings, pid_t pid,
                       const char *path, uint64_t address, struct error *error)
{
    pid_t thread = process_live_thread(pid);
    off_t offset = 0;
    *file = (struct assembly_file){string_copy(path), process_open(thread, "root", O_PATH),
                                   .is_selected = is_selected(settings, path)};
    SCOPED_DESCRIPTOR int descriptor = open_loaded(file, thread, address, &offset);
    /* One in a bundle has its whole path only now. */
    file->is_selected = is_selected(settings, file->path);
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
    struct reader content;
    return map_content(file, descriptor, offset, extent, &content, error)
               ?: assembly_init(&file->assembly, content, file->path, error);
}

void assembly_file_deinit(struct assembly_file *file)
{
    guard_close(&file->root);
    free(file->path);
    if (!file->mapping)
        return;
    truncation_guard_end(file->guard);
    munmap(file->mapping, file->mapping_size);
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
    if (find_lines(file, settings, &lines, damage, error) ||
        managed_plan_init(plan, &file->assembly, &lines, &options, error))
        return -1;
    return truncation_guard_has_tripped(file->guard)
               ? fail(error, ERROR_BAD_INPUT, "%s was cut short while it was read; try again",
                      file->path)
               : 0;
}
