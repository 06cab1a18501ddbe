/* Opening and reading files whose names and contents someone else controls. All fail with errno. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

/*
 * Opens `path` for reading if it is a regular file. A device, a FIFO or a file of /proc or /sys is
 * never opened (EINVAL). `resolve` holds openat2's RESOLVE_ flags.
 */
int file_open_regular(int folder, const char *path, uint64_t resolve);

/* The same, with `root` standing for "/" even when symbolic links point outside it. */
int file_open_in_root(int root, const char *path);

/* An O_PATH descriptor of anything under `root`, found in the same way. */
int file_open_path_in_root(int root, const char *path, int flags);

/* Whether it is the file that `before` describes, and has not been written to since. */
bool file_is_unchanged(int descriptor, const struct stat *before);

/* Reads to the end and adds a NUL. More than `limit` bytes is EFBIG. `size` may be NULL. */
char *file_read(int descriptor, size_t limit, size_t *size);

/* Fails with the reason, from errno, for which `path` could not be opened or read within `limit`.
 */
int file_explain(const char *path, size_t limit, struct error *error);
