/* Output files that appear whole or not at all. */
#include "base/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

#include "base/invoker.h"
#include "base/memory.h"

static int open_temporary(struct output *output)
{
    uint32_t tag = 0;
    if (getrandom(&tag, sizeof(tag), 0) < 0)
        return -1;
    SCOPED_MEMORY char *name = string_format("%s.%08" PRIx32 ".tmp", output->path, tag);
    int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return -1;
    output->temporary = take(name, NULL);
    struct invoker invoker = invoker_get();
    /* Some file systems have no owners to change. */
    if (invoker.user != geteuid())
        (void)!fchown(descriptor, invoker.user, invoker.group);
    return descriptor;
}

/* A link such as /dev/stdout names a stream, and must not be replaced when that goes to a file. */
static int standard_stream_behind(const char *path, const struct stat *target)
{
    struct stat link, stream;
    if (lstat(path, &link) || !S_ISLNK(link.st_mode))
        return -1;
    for (int standard = STDOUT_FILENO; standard <= STDERR_FILENO; standard++)
        if (!fstat(standard, &stream) && stream.st_dev == target->st_dev &&
            stream.st_ino == target->st_ino)
            return standard;
    return -1;
}

static int open_output(struct output *output)
{
    struct stat status;
    if (stat(output->path, &status))
        return open_temporary(output);
    int standard = standard_stream_behind(output->path, &status);
    if (standard >= 0)
        return fcntl(standard, F_DUPFD_CLOEXEC, 0);
    return S_ISREG(status.st_mode) ? open_temporary(output)
                                   : open(output->path, O_WRONLY | O_CLOEXEC);
}

int output_init(struct output *output, const char *path, struct error *error)
{
    if (!path || strcmp(path, "-") == 0) {
        *output = (struct output){.stream = stdout, .path = string_copy("standard output")};
        return 0;
    }
    *output = (struct output){.path = string_copy(path)};
    int descriptor = open_output(output);
    if (descriptor < 0)
        return fail(error, ERROR_BAD_INPUT, "cannot write %s: %m; choose another path with -o",
                    path);
    output->stream = fdopen(descriptor, "w");
    return output->stream ? 0 : fail_errno(error, "cannot write %s", path);
}

int output_commit(struct output *output, struct error *error)
{
    if (fflush(output->stream) || ferror(output->stream) ||
        (output->temporary && rename(output->temporary, output->path)))
        return fail_errno(error, "cannot write %s", output->path);
    free(take(output->temporary, NULL));
    return 0;
}

void output_deinit(struct output *output)
{
    if (output->stream && output->stream != stdout)
        fclose(output->stream);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->path);
    *output = (struct output){0};
}
