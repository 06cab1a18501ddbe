/*
 * Linked into the programs that `make coverage` tests, so that each of their processes waits until
 * the collector has armed it.
 *
 * An outer covtrace cannot simply follow the tests: it would follow the inner one's targets too,
 * and only one tracer can hold a thread at its exec.
 */
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/coverage/meeting.h"

__attribute__((constructor)) static void enrol(void)
{
    int collector = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char nothing;
    if (connect(collector, &MEETING_POINT, sizeof(MEETING_POINT)) == 0)
        TEMP_FAILURE_RETRY(read(collector, &nothing, 1));
    close(collector);
}

/* The first call of the two children that run no other program: the keeper, and `--detach`. */
pid_t setsid(void)
{
    enrol();
    return (pid_t)syscall(SYS_setsid);
}
