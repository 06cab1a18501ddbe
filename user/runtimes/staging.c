/* Writes the agents out. They belong to covtrace's user, and the target's can only read them. */
#include "user/runtimes/staging.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libdeflate.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "user/recorder/launch.h"

#define CACHE "/var/cache/covtrace"

enum {
    READABLE = 0555,
    PASSABLE = 0711,
};

char *staging_random_text(void)
{
    uint64_t random[2];
    while (getrandom(random, sizeof(random), 0) != sizeof(random))
        continue;
    return string_format("%016" PRIx64 "%016" PRIx64, random[0], random[1]);
}

static int write_library(int folder, const char *name, const struct agent_library *library)
{
    SCOPED_DESCRIPTOR int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0);
    ssize_t size = library->end - library->start;
    if (file >= 0 && write(file, library->start, size) == size && fchmod(file, READABLE) == 0)
        return 0;
    int cause = errno;
    if (file >= 0)
        unlinkat(folder, name, 0);
    errno = cause;
    return -1;
}

/* A folder if `library` is NULL. */
static int place_in(struct placement *placement, int root, const char *folder,
                    const struct agent_library *library)
{
    SCOPED_DESCRIPTOR int parent = file_open_path_in_root(root, folder, O_DIRECTORY);
    struct statvfs mount;
    if (parent < 0 || fstatvfs(parent, &mount) || (mount.f_flag & ST_NOEXEC))
        return -1;
    if (!placement)
        return faccessat(parent, ".", W_OK, 0);
    SCOPED_MEMORY char *random = staging_random_text();
    SCOPED_MEMORY char *path =
        string_format("%s/covtrace-agent-%s%s", folder, random, library ? ".so" : "");
    if (library ? write_library(parent, basename(path), library)
                : mkdirat(parent, basename(path), 0700))
        return -1;
    *placement = (struct placement){take(parent, -1), take(path, NULL)};
    return 0;
}

int placement_init(struct placement *placement, int root, const char *preferred,
                   const struct agent_library *library, struct error *error)
{
    const char *folders[] = {preferred, "/tmp", "/var/tmp", "/dev/shm", "/run"};
    for (size_t index = 0; index < COUNT_OF(folders); index++)
        if (folders[index] && *folders[index] == '/' &&
            place_in(placement, root, folders[index], library) == 0)
            return 0;
    return fail(error, ERROR_NOT_PERMITTED,
                "the target has no temporary folder to load covtrace's agent from; give it a /tmp "
                "that is writable and not mounted noexec");
}

void placement_deinit(struct placement *placement)
{
    if (!placement->path)
        return;
    unlinkat(placement->parent, basename(placement->path), 0);
    close(placement->parent);
    free(take(placement->path, NULL));
}

static int open_folder(const struct placement *placement)
{
    return openat(placement->parent, basename(placement->path),
                  O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static void empty_folder(const struct placement *placement)
{
    SCOPED_DESCRIPTOR int folder = open_folder(placement);
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        unlinkat(folder, (*row)->library.name, 0);
}

static int fill_folder(struct placement *placement, struct error *error)
{
    if (mkdir(CACHE, 0) == 0)
        chmod(CACHE, PASSABLE);
    SCOPED_DESCRIPTOR int root = open("/", O_PATH | O_CLOEXEC);
    if (placement_init(placement, root, CACHE, NULL, error))
        return -1;
    SCOPED_DESCRIPTOR int folder = open_folder(placement);
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        if (write_library(folder, (*row)->library.name, &(*row)->library) ||
            fchmod(folder, PASSABLE))
            return fail_errno(error, "cannot write the agents into %s", placement->path);
    return 0;
}

/*
 * A command may outlive covtrace and go on starting runtimes, so the cache keeps one folder for
 * each build of the agents. Returns the folder to use.
 */
static char *keep_folder(struct placement *placement)
{
    if (!text_starts_with(placement->path, CACHE "/"))
        return string_copy(placement->path);
    uint32_t sum = 0;
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        sum = libdeflate_crc32(sum, (*row)->library.start,
                               (*row)->library.end - (*row)->library.start);
    char *kept = string_format(CACHE "/agents-%08x", sum);
    if (rename(placement->path, kept)) {
        empty_folder(placement);
        rmdir(placement->path);
    }
    placement_deinit(placement);
    return kept;
}

int staging_init(struct staging *staging, const struct managed_runtime *only, bool is_profile,
                 struct error *error)
{
    if (fill_folder(&staging->folder, error))
        return -1;
    SCOPED_MEMORY char *folder = keep_folder(&staging->folder);
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        if ((!only || *row == only) &&
            (*row)->prepare_launch(folder, is_profile, &staging->variables, error))
            return -1;
    return 0;
}

/* A folder in /tmp stays, empty, so that nobody else can put libraries at the command's path. */
void staging_deinit(struct staging *staging)
{
    strings_free(take(staging->variables, NULL));
    if (staging->folder.path)
        empty_folder(&staging->folder);
    placement_deinit(&staging->folder);
}

const struct managed_runtime *staging_find_host(const char *command)
{
    SCOPED_MEMORY char *path = launch_find_command(command);
    SCOPED_DESCRIPTOR int program = path ? file_open_regular(AT_FDCWD, path, 0) : -1;
    return runtime_of_host(program);
}

char *staging_extend(const char *name, const char *separator, const char *value)
{
    const char *present = getenv(name) ?: "";
    return string_format("%s=%s%s%s", name, present, *present ? separator : "", value);
}
