/* Opening and reading untrusted files. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/memory.h"

/* These pass for regular files, but reading one may wait for ever, or use its content up. */
static bool is_kernel_file(int descriptor)
{
    struct statfs system;
    return !fstatfs(descriptor, &system) &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
            system.f_type == TRACEFS_MAGIC || system.f_type == DEBUGFS_MAGIC);
}

int file_open_regular(int folder, const char *path, uint64_t resolve)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = resolve};
    SCOPED_DESCRIPTOR int handle = resolve ? syscall(SYS_openat2, folder, path, &how, sizeof(how))
                                           : openat(folder, path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (handle < 0 || fstat(handle, &status))
        return -1;
    if (!S_ISREG(status.st_mode) || is_kernel_file(handle)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    SCOPED_MEMORY char *link = string_format("/proc/self/fd/%d", handle);
    /* Without O_NONBLOCK, an owner who holds a lease on the file could keep this waiting. */
    return open(link, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

int file_open_in_root(int root, const char *path)
{
    return file_open_regular(root, path, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int file_open_path_in_root(int root, const char *path, int flags)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | flags,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    return syscall(SYS_openat2, root, path, &how, sizeof(how));
}

bool file_is_unchanged(int descriptor, const struct stat *before)
{
    struct stat now;
    return fstat(descriptor, &now) == 0 && now.st_dev == before->st_dev &&
           now.st_ino == before->st_ino && now.st_size == before->st_size &&
           now.st_mtim.tv_sec == before->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == before->st_mtim.tv_nsec;
}

char *file_read(int descriptor, size_t limit, size_t *size)
{
    struct stat status;
    if (fstat(descriptor, &status))
        return NULL;
    size_t capacity = status.st_size + 4096;
    size_t used = 0;
    SCOPED_MEMORY char *content = NULL;
    while (used <= limit && (size_t)status.st_size <= limit) {
        if (!content || used + 1 == capacity) {
            capacity += used;
            content = memory_resize(content, capacity);
        }
        ssize_t count = TEMP_FAILURE_RETRY(read(descriptor, content + used, capacity - used - 1));
        if (count < 0)
            return NULL;
        if (count == 0) {
            content[used] = '\0';
            if (size)
                *size = used;
            return take(content, NULL);
        }
        used += count;
    }
    errno = EFBIG;
    return NULL;
}

int file_explain(const char *path, size_t limit, struct error *error)
{
    if (errno == EINVAL)
        return fail(error, ERROR_BAD_INPUT, "cannot read %s: it is not a regular file", path);
    if (errno == EFBIG)
        return fail(error, ERROR_TOO_LARGE, "cannot read %s: it is over the limit of %zu MiB", path,
                    limit >> 20);
    return fail_errno(error, "cannot read %s", path);
}
