/* The file that tells a script that the work has begun. */
#include "user/cli/ready_file.h"

#include <unistd.h>

int ready_file_init(struct output *ready, const char *path, struct error *error)
{
    if (path && output_init(ready, path, error))
        return fail(error, ERROR_BAD_INPUT, "cannot write the ready file %s: %m", path);
    /* One left by an earlier run would speak too soon. */
    if (path && ready->temporary)
        unlink(path);
    return 0;
}

int ready_file_create(struct output *ready, struct error *error)
{
    return ready->stream ? output_commit(ready, error) : 0;
}
