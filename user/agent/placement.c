/* Reads pods and containers out of cgroup paths and mounts. */
#include "user/agent/placement.h"

#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "symbolize/process.h"

#define HEX "0123456789abcdef"

enum {
    ID_LENGTH = 64,
    UID_LENGTH = 36,
    STATIC_UID_LENGTH = 32,
    PROC_FILE_LIMIT = 4 << 20,
};

/* Copies a uid at `text`. systemd writes its hyphens as underscores. */
static size_t read_uid(char *uid, const char *text)
{
    size_t length = strspn(text, HEX "-_");
    if (length != UID_LENGTH && length != STATIC_UID_LENGTH)
        return 0;
    for (size_t index = 0; index < length; index++)
        uid[index] = text[index] == '_' ? '-' : text[index];
    uid[length] = '\0';
    return length;
}

/*
 * An id before the pod is that of a node in a container, and a second one after it is that of a
 * container in the container. CRI-O's monitor has a cgroup of its own, under the container's id.
 */
static void parse_path(struct placement *placement, const char *path)
{
    *placement = (struct placement){0};
    for (const char *at = path; !*placement->pod && (at = strstr(at, "pod")); at++) {
        size_t length = read_uid(placement->pod, at + strlen("pod"));
        if (length)
            path = at + strlen("pod") + length;
    }
    if (strstr(path, "crio-conmon-"))
        return;
    for (size_t length; *(path += strcspn(path, HEX)) && !*placement->id; path += length)
        if ((length = strspn(path, HEX)) == ID_LENGTH)
            memcpy(placement->id, path, ID_LENGTH);
}

static int rank(const struct placement *placement)
{
    return 2 * !!*placement->pod + !!*placement->id;
}

void placement_parse_cgroups(struct placement *placement, const char *text)
{
    *placement = (struct placement){0};
    SCOPED_MEMORY char *copy = string_copy(text);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        struct placement found;
        parse_path(&found, line);
        if (rank(&found) > rank(placement))
            *placement = found;
    }
}

/* The source is .../UID/containers/NAME/NUMBER, however the kubelet's folder is mounted. */
static bool parse_source(struct placement *placement, char *source)
{
    char *parts[4], uid[sizeof(placement->pod)];
    for (size_t index = COUNT_OF(parts); index-- > 0;) {
        char *slash = strrchr(source, '/');
        if (!slash)
            return false;
        *slash = '\0';
        parts[index] = slash + 1;
    }
    if (!read_uid(uid, parts[0]) || strcmp(parts[1], "containers") != 0 ||
        (*placement->pod && strcmp(placement->pod, uid) != 0))
        return false;
    memcpy(placement->pod, uid, sizeof(uid));
    snprintf(placement->container, sizeof(placement->container), "%s", parts[2]);
    return true;
}

void placement_parse_mounts(struct placement *placement, const char *text)
{
    SCOPED_MEMORY char *copy = string_copy(text);
    for (char *rest = copy, *line; (line = strsep(&rest, "\n"));) {
        char *source = NULL;
        for (int column = 0; column < 4; column++)
            source = strsep(&line, " ");
        if (source && parse_source(placement, source))
            return;
    }
}

static void read_with(struct placement *placement, pid_t pid, const char *name,
                      void (*parse)(struct placement *, const char *))
{
    SCOPED_DESCRIPTOR int descriptor = process_open(pid, name, O_RDONLY);
    SCOPED_MEMORY char *text = descriptor < 0 ? NULL : file_read(descriptor, PROC_FILE_LIMIT, NULL);
    parse(placement, text ?: "");
}

void placement_read_cgroups(struct placement *placement, pid_t pid)
{
    read_with(placement, pid, "cgroup", placement_parse_cgroups);
}

void placement_read_mounts(struct placement *placement, pid_t pid)
{
    read_with(placement, pid, "mountinfo", placement_parse_mounts);
}
