/* Going into the background. */
#include "user/cli/detach.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/memory.h"

int detach_begin(int *parent, struct error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno(error, "cannot go into the background");
    SCOPED_DESCRIPTOR int parents_end = ends[0];
    pid_t child = fork();
    if (child == 0) {
        setsid();
        *parent = ends[1];
        return 0;
    }
    close(ends[1]);
    if (child < 0)
        return fail_errno(error, "cannot go into the background");
    char done;
    int status;
    if (read(parents_end, &done, 1) == 1)
        return EXIT_SUCCESS;
    return waitpid(child, &status, 0) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
}

void detach_complete(int parent)
{
    SCOPED_DESCRIPTOR int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (int standard = 0; standard <= STDERR_FILENO; standard++)
        dup2(nothing, standard);
    send(parent, "", 1, MSG_NOSIGNAL);
    close(parent);
}
