/* Reading recordings for the commands that work on them. */
#include "user/cli/inputs.h"

#include <string.h>
#include <sys/stat.h>

#include "user/cli/cli.h"
#include "user/store/merge.h"
#include "user/store/store.h"

static bool is_newer(struct timespec one, struct timespec other)
{
    return (ORDER(one.tv_sec, other.tv_sec) ?: ORDER(one.tv_nsec, other.tv_nsec)) > 0;
}

static int read_one(struct recording *recording, const char *path, struct error *error)
{
    SCOPED_MEMORY char *partial = string_format("%s.partial", path);
    struct stat own, checkpoint;
    bool exists = stat(path, &own) == 0;
    bool has_checkpoint = stat(partial, &checkpoint) == 0;
    if (store_read(recording, path, error)) {
        if (!exists && has_checkpoint)
            return fail(error, error->kind,
                        "%s; a recording that has not finished left %s, which you can name instead",
                        error->message, partial);
        if (!exists)
            return fail(error, error->kind,
                        "%s; name a recording, or make one with covtrace -- CMD", error->message);
        return -1;
    }
    if (!recording->finished)
        cli_say("%s holds an unfinished checkpoint: what ran after it was saved is not hit", path);
    if (exists && has_checkpoint && is_newer(checkpoint.st_mtim, own.st_mtim))
        cli_say("%s is newer than %s: a later recording is still running, or was cut short",
                partial, path);
    return 0;
}

int inputs_read(struct recording *recording, char *const *paths, struct error *error)
{
    if (read_one(recording, paths[0], error))
        return -1;
    for (int index = 1; paths[index]; index++) {
        SCOPED(recording_deinit) struct recording part = {0};
        if (read_one(&part, paths[index], error))
            return -1;
        recording_merge(recording, &part);
    }
    return 0;
}

int inputs_path_map(const char *text, void *value, struct error *error)
{
    if (*text == '=' || !strchr(text, '='))
        return fail(error, ERROR_USAGE, "'%s' is not OLD=NEW, as in /build/app=.", text);
    return cli_list(text, value, error);
}

int inputs_protect(char *const *paths, const char *output, struct error *error)
{
    struct stat target, input;
    for (bool exists = stat(output, &target) == 0; exists && *paths; paths++)
        if (stat(*paths, &input) == 0 && input.st_dev == target.st_dev &&
            input.st_ino == target.st_ino)
            return fail(error, ERROR_USAGE, "-o %s would replace the recording with its report",
                        output);
    return 0;
}

void inputs_say_all(char **sentences)
{
    array_each(sentence, sentences)
        cli_say("%s", *sentence);
    strings_free(sentences);
}
