/* Finds debug information: by build id, by debuglink, through dwz's link and from debuginfod. */
#include "symbolize/debug_search.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <libdeflate.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/paths.h"
#include "base/text.h"
#include "symbolize/debuginfod.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

/* A debug file must have the build id or, for a binary without one, the debuglink's checksum. */
struct identity {
    const char *build_id;
    uint32_t checksum;
    bool *saw_mismatch;
};

/* The limit that stopped one candidate is remembered past the others. */
static bool try_file(struct elf_file *file, int descriptor, debug_file_test *test,
                     const void *wanted)
{
    const char *excess = file->excess;
    if (elf_file_init(file, descriptor) && test(file, wanted))
        return true;
    elf_file_deinit(file);
    file->excess = file->excess ?: excess;
    return false;
}

/* A debug folder mirrors the system's, or is flat. */
static int open_in_folder(const char *folder, const char *path, bool is_flat)
{
    SCOPED_DESCRIPTOR int root = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (is_flat)
        path = basename(path);
    else if (text_starts_with(path, SYSTEM_FOLDER "/"))
        path += strlen(SYSTEM_FOLDER "/");
    /* Paths are normalised, so only the user's own symbolic links lead out of the folder. */
    path += strspn(path, "/");
    return root < 0 || text_starts_with(path, "..") ? -1 : file_open_regular(root, path, 0);
}

bool debug_search(struct elf_file *file, const struct binary_options *options, char *const *paths,
                  debug_file_test *test, const void *wanted)
{
    array_each(path, paths)
        if (try_file(file, file_open_in_root(options->root, *path), test, wanted))
            return true;
    array_each(folder, options->debug_folders)
        array_each(path, paths)
            if (try_file(file, open_in_folder(*folder, *path, false), test, wanted) ||
                try_file(file, open_in_folder(*folder, *path, true), test, wanted))
                return true;
    array_each(path, paths)
        if (text_starts_with(*path, SYSTEM_FOLDER "/") &&
            try_file(file, open_in_folder(SYSTEM_FOLDER, *path, false), test, wanted))
            return true;
    return false;
}

static bool has_identity(Elf *elf, const struct identity *identity)
{
    if (!identity->build_id) {
        struct reader content = elf_content(elf);
        return libdeflate_crc32(0, content.at, reader_left(&content)) == identity->checksum;
    }
    SCOPED_MEMORY char *build_id = elf_build_id(elf);
    return build_id && strcmp(build_id, identity->build_id) == 0;
}

static bool is_debug_file(struct elf_file *file, const void *wanted)
{
    const struct identity *identity = wanted;
    if (!elf_has_section(file->elf, ".debug_info") && !elf_has_section(file->elf, ".debug_str"))
        return false;
    bool matches = has_identity(file->elf, identity);
    *identity->saw_mismatch |= !matches;
    return matches;
}

/* Frees `paths`. */
static bool find_file(struct elf_file *file, const struct binary_options *options, char **paths,
                      const struct identity *identity)
{
    const char *id = identity->build_id;
    if (id)
        arrins(paths, 0, string_format(SYSTEM_FOLDER "/.build-id/%.2s/%s.debug", id, id + 2));
    bool found = debug_search(file, options, paths, is_debug_file, identity);
    strings_free(paths);
    return found || (id && try_file(file, debuginfod_fetch(id, options), is_debug_file, identity));
}

static void add_linked_paths(char ***paths, const char *program, const char *link)
{
    SCOPED_MEMORY char *folder = path_join(program, "..");
    SCOPED_MEMORY char *hidden = path_join(folder, ".debug");
    SCOPED_MEMORY char *mirror = string_format(SYSTEM_FOLDER "/%s", folder);
    arrput(*paths, path_join(folder, link));
    arrput(*paths, path_join(hidden, link));
    arrput(*paths, path_join(mirror, link));
}

static bool find_separate(struct debug_files *debug, Elf *program,
                          const struct binary_options *options)
{
    SCOPED_MEMORY char *build_id = elf_build_id(program);
    bool saw_mismatch = false;
    struct identity identity = {.build_id = build_id, .saw_mismatch = &saw_mismatch};
    const char *link = dwelf_elf_gnu_debuglink(program, &identity.checksum);
    SCOPED_MEMORY char *usual = string_format("%s.debug", basename(options->path));
    char **paths = NULL;
    if (link || build_id)
        add_linked_paths(&paths, options->path, link ? link : usual);
    if (find_file(&debug->separate, options, paths, &identity))
        return true;
    if (debug->separate.excess)
        debug->problem =
            string_format("its debug file is over a limit: %s", debug->separate.excess);
    else if (saw_mismatch)
        debug->problem = string_copy("its debug file is from another build");
    return false;
}

static bool needs_shared_file(Elf *elf)
{
    return elf_has_section(elf, ".gnu_debugaltlink") || elf_has_section(elf, ".debug_sup");
}

/* Left alone, libdw would open the linked path itself, outside the target's root. */
static bool find_shared(struct debug_files *debug, Elf *elf, const struct binary_options *options)
{
    struct reader bytes = elf_find_section(elf, ".gnu_debugaltlink").data;
    const char *link = reader_string(&bytes);
    if (reader_left(&bytes) < 2) {
        debug->problem = string_copy("its DWARF needs a supplementary file that has no build id");
        return false;
    }
    SCOPED_MEMORY char *build_id = elf_format_id(bytes.at, reader_left(&bytes));
    struct identity identity = {.build_id = build_id, .saw_mismatch = &(bool){false}};
    char **paths = NULL;
    add_linked_paths(&paths, options->path, link);
    arrput(paths, path_join(SYSTEM_FOLDER "/.build-id/00", link));
    if (find_file(&debug->shared, options, paths, &identity) &&
        !needs_shared_file(debug->shared.elf))
        return true;
    debug->problem = string_format("its dwz file %s is missing", link);
    return false;
}

void debug_files_init(struct debug_files *debug, struct elf_file *program,
                      const struct binary_options *options)
{
    *debug = (struct debug_files){0};
    struct elf_file *holder = program;
    if (!elf_has_section(program->elf, ".debug_info")) {
        if (!find_separate(debug, program->elf, options))
            return;
        holder = &debug->separate;
    }
    if (!needs_shared_file(holder->elf) || find_shared(debug, holder->elf, options))
        debug->holder = holder;
}

Dwarf *debug_files_dwarf(struct debug_files *debug)
{
    struct elf_file *holder = debug->holder;
    if (!holder || holder->dwarf)
        return holder ? holder->dwarf : NULL;
    if (!elf_file_load_dwarf(holder) || elf_find_section(holder->elf, ".debug_info").data.failed ||
        (debug->shared.elf && !elf_file_load_dwarf(&debug->shared))) {
        debug->problem = string_copy("its DWARF is corrupt, or compressed with other than zlib");
        debug->holder = NULL;
        return NULL;
    }
    if (debug->shared.elf)
        dwarf_setalt(holder->dwarf, debug->shared.dwarf);
    return holder->dwarf;
}

void debug_files_deinit(struct debug_files *debug)
{
    elf_file_deinit(&debug->separate);
    elf_file_deinit(&debug->shared);
    free(debug->problem);
}
