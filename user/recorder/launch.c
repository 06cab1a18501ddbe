/* Starts a command, paused before its exec. */
#include "user/recorder/launch.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/invoker.h"
#include "base/memory.h"

char *launch_find_command(const char *name)
{
    if (strchr(name, '/'))
        return access(name, F_OK) ? NULL : string_copy(name);
    SCOPED_MEMORY char *folders = string_copy(getenv("PATH") ?: "/bin:/usr/bin");
    for (char *rest = folders, *folder; (folder = strsep(&rest, ":"));) {
        SCOPED_MEMORY char *path = string_format("%s/%s", *folder ? folder : ".", name);
        struct stat status;
        if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & 0111))
            return take(path, NULL);
    }
    return NULL;
}

static _Noreturn void run_child(int gate, const char *path, char *const *arguments)
{
    char go;
    if (TEMP_FAILURE_RETRY(read(gate, &go, 1)) == 1) {
        sigset_t none;
        sigemptyset(&none);
        sigprocmask(SIG_SETMASK, &none, NULL);
        if (invoker_become() == 0)
            execv(path, arguments);
        int cause = errno;
        send(gate, &cause, sizeof(cause), MSG_NOSIGNAL);
    }
    _exit(127);
}

int launch_init(struct launch *launch, char *const *arguments, char *const *variables,
                struct error *error)
{
    *launch = (struct launch){.gate = -1, .path = launch_find_command(arguments[0])};
    if (!launch->path)
        return fail(error, ERROR_BAD_INPUT, "cannot find the command %s; give its path",
                    arguments[0]);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return fail_errno(error, "cannot start %s", launch->path);
    SCOPED_DESCRIPTOR int childs_end = ends[1];
    launch->gate = ends[0];
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno(error, "cannot start %s", launch->path);
    if (pid == 0) {
        close(launch->gate);
        array_each(variable, variables)
            putenv(*variable);
        run_child(childs_end, launch->path, arguments);
    }
    launch->pid = pid;
    return 0;
}

int launch_release(struct launch *launch, struct error *error)
{
    SCOPED_DESCRIPTOR int gate = take(launch->gate, -1);
    int cause;
    if (send(gate, "", 1, MSG_NOSIGNAL) != 1)
        return fail_errno(error, "cannot start %s", launch->path);
    if (TEMP_FAILURE_RETRY(read(gate, &cause, sizeof(cause))) != sizeof(cause))
        return 0;
    launch_wait(launch);
    return fail(error, ERROR_BAD_INPUT, "cannot run %s: %s", launch->path, strerror(cause));
}

int launch_wait(struct launch *launch)
{
    /* A command that was never released leaves when its gate closes. */
    if (launch->gate >= 0)
        shutdown(launch->gate, SHUT_RDWR);
    int status;
    pid_t pid = take(launch->pid, 0);
    if (!pid || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return EXIT_FAILURE;
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void launch_deinit(struct launch *launch)
{
    if (launch->gate >= 0) {
        launch_wait(launch);
        close(take(launch->gate, -1));
    }
    free(take(launch->path, NULL));
}
