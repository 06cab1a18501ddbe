/* Opening and reading untrusted files. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/memory.h"

int file_open_regular(int folder, const char *path, uint64_t resolve)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = resolve};
    SCOPED_DESCRIPTOR int handle = resolve ? syscall(SYS_openat2, folder, path, &how, sizeof(how))
                                           : openat(folder, path, O_PATH | O_CLOEXEC);
    struct stat status;
    if (handle < 0 || fstat(handle, &status))
        return -1;
    if (!S_ISREG(status.st_mode)) {
        errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
        return -1;
    }
    SCOPED_MEMORY char *link = string_format("/proc/self/fd/%d", handle);
    return open(link, O_RDONLY | O_CLOEXEC);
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
