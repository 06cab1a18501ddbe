/* Finds a live recording, and makes one call to it. */
#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/memory.h"
#include "uprobes/keeper/locks.h"
#include "user/control/control.h"

/* Containers that share /run have pids of their own, so the name has the namespace too. */
static char *socket_prefix(void)
{
    return string_format(RUN_FOLDER "/%" PRIx64 "-", locks_process_key(0) >> PID_BITS);
}

struct sockaddr_un control_address(pid_t pid)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    SCOPED_MEMORY char *prefix = socket_prefix();
    snprintf(address.sun_path, sizeof(address.sun_path), "%s%d.socket", prefix, pid);
    return address;
}

static int connect_to(pid_t pid, int64_t deadline)
{
    struct sockaddr_un address = control_address(pid);
    SCOPED_DESCRIPTOR int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    int left = clock_timeout(deadline) + 1;
    struct timeval patience = {left / 1000, left % 1000 * 1000};
    if (setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) ||
        connect(connection, (struct sockaddr *)&address, sizeof(address)))
        return -1;
    return take(connection, -1);
}

pid_t *control_list(void)
{
    SCOPED_MEMORY char *prefix = socket_prefix();
    SCOPED_MEMORY char *pattern = string_format("%s*.socket", prefix);
    SCOPED(globfree) glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    pid_t *pids = NULL;
    for (size_t index = 0; index < found.gl_pathc; index++) {
        pid_t pid = strtol(found.gl_pathv[index] + strlen(prefix), NULL, 10);
        /* A recorder that was killed leaves its socket behind. */
        SCOPED_DESCRIPTOR int connection = connect_to(pid, 0);
        if (connection >= 0)
            arrput(pids, pid);
    }
    return pids;
}

static int explain(pid_t pid, struct error *error)
{
    if (errno == ENOENT || errno == ECONNREFUSED)
        return fail(error, ERROR_NO_PROCESS,
                    "no covtrace is recording process %d; start one with covtrace -p %d --detach",
                    pid, pid);
    if (errno == EACCES)
        return fail(error, ERROR_NOT_PERMITTED,
                    "the recording of process %d is another user's; run covtrace ctl with sudo",
                    pid);
    if (errno == ETIMEDOUT || errno == EAGAIN)
        return fail(error, ERROR_TIMED_OUT,
                    "the recording of process %d did not answer in time; raise --timeout", pid);
    if (errno == EPIPE || errno == ECONNRESET)
        return fail(error, ERROR_NO_PROCESS, "the recording of process %d has ended", pid);
    return fail_errno(error, "cannot reach the recording of process %d", pid);
}

int control_call(pid_t pid, enum control_verb verb, const char *name, int64_t deadline, int *output,
                 struct error *error)
{
    struct control_request request = {.version = CONTROL_VERSION, .verb = verb};
    if (strlen(name) >= sizeof(request.name))
        return fail(error, ERROR_USAGE, "a span's name has at most %zu bytes",
                    sizeof(request.name) - 1);
    memcpy(request.name, name, strlen(name));

    struct control_reply reply = {0};
    SCOPED(descriptors_close) struct descriptors received = {0};
    SCOPED_DESCRIPTOR int connection = connect_to(pid, deadline);
    if (connection < 0 || channel_send(connection, &request, sizeof(request), NULL, deadline) ||
        (channel_receive(connection, &reply, sizeof(reply), &received, deadline) < 0 &&
         errno != EMSGSIZE))
        return explain(pid, error);
    if (reply.version != CONTROL_VERSION)
        return fail(error, ERROR_INCOMPATIBLE_VERSION,
                    "the recording of process %d speaks control version %u, and this covtrace "
                    "version %d; use the covtrace that started it",
                    pid, reply.version, CONTROL_VERSION);
    *output = received.count ? take(received.numbers[0], -1) : -1;
    *error = reply.error;
    error->message[sizeof(error->message) - 1] = '\0';
    return error->kind ? -1 : 0;
}
