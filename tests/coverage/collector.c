/*
 * collector OUTPUT COMMAND...: runs the command, and meanwhile records the processes that ask for
 * it (enrol.c), in one pool. Exits with the command's status.
 */
#include <poll.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "include/covtrace.h"
#include "tests/coverage/meeting.h"

static int complain(const char *message)
{
    fprintf(stderr, "collector: %s\n", message);
    return EXIT_FAILURE;
}

/* Some tests run covtrace as another user. */
static int open_meeting_point(void)
{
    SCOPED_DESCRIPTOR int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    unlink(MEETING_POINT.sun_path);
    if (bind(listener, &MEETING_POINT, sizeof(MEETING_POINT)) ||
        chmod(MEETING_POINT.sun_path, 0666) || listen(listener, SOMAXCONN))
        return -1;
    return take(listener, -1);
}

/* The process runs on when its connection closes. Some are killed before that, on purpose. */
static void admit(struct covtrace *pool, int listener)
{
    SCOPED_DESCRIPTOR int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    struct covtrace_error error;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) == 0 &&
        covtrace_add_process(pool, peer.pid, 0, NULL, &error) && error.kind != COVTRACE_NO_PROCESS)
        complain(error.message);
}

static int run(struct covtrace *pool, char **command)
{
    SCOPED_DESCRIPTOR int listener = open_meeting_point();
    pid_t child;
    if (listener < 0 || posix_spawnp(&child, command[0], NULL, NULL, command, environ))
        return complain("cannot start the tests");
    SCOPED_DESCRIPTOR int ending = (int)syscall(SYS_pidfd_open, child, 0);
    struct pollfd events[] = {{listener, POLLIN, 0}, {ending, POLLIN, 0}};
    while (poll(events, 2, -1) > 0 && !events[1].revents)
        admit(pool, listener);
    unlink(MEETING_POINT.sun_path);
    int status;
    return waitpid(child, &status, 0) == child && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int count, char **arguments)
{
    if (count < 3)
        return complain("usage: collector OUTPUT COMMAND...");
    struct covtrace_options options = {
        .size = sizeof(options),
        .pooled = true,
        .no_follow = true,
        .output = arguments[1],
        .modules = (const char *[]){"covtrace", "libcovtrace.so*", "*_test", NULL},
        .excludes = (const char *[]){"*/tests/*", "*/generated/*", NULL},
    };
    struct covtrace *pool;
    struct covtrace_error error;
    int status = EXIT_FAILURE;
    if (!covtrace_open(&pool, &options, &error) && !covtrace_start(pool, &error) &&
        covtrace_wait(pool, COVTRACE_RECORDING, -1) == COVTRACE_RECORDING)
        status = run(pool, arguments + 2);
    if (!pool || covtrace_stop(pool, &error))
        status = complain(error.message);
    covtrace_close(pool);
    return status;
}
