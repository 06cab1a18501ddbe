/* Keeps recordings in a folder. */
#include "user/agent/archive.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/output.h"
#include "user/agent/fields.h"
#include "user/agent/pod.h"

#define CLAIM_PATIENCE (5 * SECOND)
#define JOURNAL "gaps.json"

static bool starts_with_id(const char *name)
{
    return strspn(name, "0123456789abcdef") == RECORDING_ID_LENGTH;
}

static char *path_of(const char *folder, const char *id, const char *ending)
{
    return string_format("%s/%.*s%s", folder, RECORDING_ID_LENGTH, id, ending);
}

static void paths_free(char ***paths)
{
    strings_free(*paths);
}

/* The paths of the agent's own files whose names match `glob`. */
static char **list_files(const char *folder, const char *glob)
{
    char **paths = NULL;
    DIR *listing = opendir(folder);
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        if ((starts_with_id(entry->d_name) || text_starts_with(entry->d_name, JOURNAL ".")) &&
            fnmatch(glob, entry->d_name, 0) == 0)
            arrput(paths, string_format("%s/%s", folder, entry->d_name));
    if (listing)
        closedir(listing);
    return paths;
}

int archive_claim(int *claim, const char *folder, struct error *error)
{
    if ((mkdir(folder, 0700) && errno != EEXIST) || access(folder, W_OK) ||
        (*claim = open(folder, O_RDONLY | O_DIRECTORY)) < 0)
        return fail_errno(error, "cannot keep recordings in %s, which --data names", folder);
    /* Workers inherit the claim: those of an agent that was killed are still saving. */
    for (int64_t deadline = clock_now() + CLAIM_PATIENCE;
         flock(*claim, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; usleep(20000))
        if (clock_now() > deadline)
            return fail(error, ERROR_ALREADY_TRACED,
                        "another agent keeps its recordings in %s; give each its own --data",
                        folder);
    SCOPED(paths_free) char **unfinished = list_files(folder, "*.tmp");
    array_each(path, unfinished)
        unlink(*path);
    return 0;
}

int archive_open(const char *folder, const char *id)
{
    SCOPED_MEMORY char *path = path_of(folder, id, ".db");
    errno = ENOENT;
    return starts_with_id(id) && !id[RECORDING_ID_LENGTH] ? file_open_regular(AT_FDCWD, path, 0)
                                                          : -1;
}

char *archive_set_aside(const char *folder, const char *id)
{
    SCOPED_MEMORY char *path = path_of(folder, id, ".db");
    char *aside = string_format("%s.%" PRId64 ".unreadable", path, clock_wall() / SECOND);
    rename(path, aside);
    return aside;
}

static int64_t size_of(const char *path)
{
    struct stat status;
    return stat(path, &status) ? 0 : status.st_size;
}

int64_t archive_size(const char *folder)
{
    int64_t size = 0;
    SCOPED(paths_free) char **paths = list_files(folder, "*");
    array_each(path, paths)
        size += size_of(*path);
    return size;
}

/* Without the sync, a node that loses power could come back with an empty file under the name. */
static int commit(struct output *output, struct error *error)
{
    if (fflush(output->stream) || fsync(fileno(output->stream)))
        return fail_errno(error, "cannot write %s", output->path);
    return output_commit(output, error);
}

int archive_store(const char *folder, json_t *description, int file, int64_t limit,
                  struct error *error)
{
    SCOPED_MEMORY char *path = path_of(folder, field_text(description, "id"), ".db");
    SCOPED_MEMORY char *label_path = path_of(folder, field_text(description, "id"), ".json");
    off_t size = lseek(file, 0, SEEK_END);
    int64_t growth = size - size_of(path);
    if (growth > 0 && archive_size(folder) + growth > limit)
        return fail(error, ERROR_TOO_LARGE,
                    "%s is at its --disk-limit; raise that, or set --retention", folder);
    SCOPED(output_deinit) struct output recording = {0};
    SCOPED(output_deinit) struct output label = {0};
    if (output_init(&recording, path, error) || output_init(&label, label_path, error))
        return fail_errno(error, "cannot write in %s", folder);
    for (off_t done = 0; done < size;)
        if (sendfile(fileno(recording.stream), file, &done, size - done) <= 0)
            return fail_errno(error, "cannot write %s", path);
    json_dumpf(description, label.stream, JSON_INDENT(1));
    /* A recording without its description would never be listed. */
    return commit(&label, error) ?: commit(&recording, error);
}

json_t *archive_read_journal(const char *folder)
{
    SCOPED_MEMORY char *path = string_format("%s/" JOURNAL, folder);
    return json_load_file(path, 0, NULL);
}

int archive_store_journal(const char *folder, json_t *journal, struct error *error)
{
    SCOPED_MEMORY char *path = string_format("%s/" JOURNAL, folder);
    SCOPED(output_deinit) struct output output = {0};
    if (output_init(&output, path, error))
        return -1;
    json_dumpf(journal, output.stream, JSON_COMPACT);
    return commit(&output, error);
}

json_t *archive_list(const char *folder)
{
    json_t *descriptions = json_array();
    SCOPED(paths_free) char **paths = list_files(folder, "*.db");
    array_each(path, paths) {
        SCOPED_MEMORY char *label_path = path_of(folder, basename(*path), ".json");
        json_t *description = json_load_file(label_path, 0, NULL);
        json_array_append_new(
            descriptions,
            description ?: json_pack("{ss#}", "id", basename(*path), RECORDING_ID_LENGTH));
    }
    return descriptions;
}

void archive_expire(const char *folder, int64_t age, bool (*is_live)(void *context, const char *id),
                    void *context)
{
    SCOPED(paths_free) char **paths = list_files(folder, "*");
    array_each(path, paths) {
        SCOPED_MEMORY char *id = string_format("%.*s", RECORDING_ID_LENGTH, basename(*path));
        struct stat status;
        if (!is_live(context, id) && stat(*path, &status) == 0 &&
            clock_wall() - status.st_mtime * SECOND > age)
            unlink(*path);
    }
}
