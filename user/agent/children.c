/* Child processes, and JSON messages over a socket. */
#include "user/agent/children.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>

#include "base/channel.h"
#include "base/memory.h"

enum {
    MESSAGE_LIMIT = 128 << 10,
};

pid_t child_start(const char *path, const char *const *arguments, const int streams[3])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int number = 0; number <= STDERR_FILENO; number++)
        if (streams[number] >= 0)
            posix_spawn_file_actions_adddup2(&actions, streams[number], number);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    pid_t pid;
    int cause = posix_spawnp(&pid, path, &actions, &attributes, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    errno = cause;
    return cause ? -1 : pid;
}

int message_send(int socket, json_t *message, int descriptor, int64_t deadline)
{
    SCOPED_MEMORY char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    errno = EINVAL;
    return text ? channel_send(socket, text, strlen(text),
                               &(struct descriptors){descriptor >= 0, {descriptor}}, deadline)
                : -1;
}

json_t *message_receive(int socket, int *descriptor, int64_t deadline)
{
    SCOPED_MEMORY char *text = memory_resize(NULL, MESSAGE_LIMIT);
    struct descriptors received = {0};
    ssize_t size = channel_receive(socket, text, MESSAGE_LIMIT, &received, deadline);
    *descriptor = received.count ? received.numbers[0] : -1;
    if (size < 0)
        return NULL;
    errno = EPROTO;
    return json_loadb(text, size, 0, NULL);
}
