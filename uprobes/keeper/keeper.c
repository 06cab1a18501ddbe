/* Starts the keeper's process, and gives it commands. This part runs in the recorder. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/state.h"

enum {
    REQUESTS_DESCRIPTOR = 3,
    COMMANDS_DESCRIPTOR,
    FIRST_UNUSED_DESCRIPTOR,
};

/* A pipe of the user's that stayed open here would keep its reader waiting. */
static void keep_only(int requests, int commands)
{
    int sockets[] = {fcntl(requests, F_DUPFD, FIRST_UNUSED_DESCRIPTOR),
                     fcntl(commands, F_DUPFD, FIRST_UNUSED_DESCRIPTOR)};
    int nothing = open("/dev/null", O_RDWR);
    for (int standard = 0; standard <= STDERR_FILENO; standard++)
        dup2(nothing, standard);
    dup2(sockets[0], REQUESTS_DESCRIPTOR);
    dup2(sockets[1], COMMANDS_DESCRIPTOR);
    close_range(FIRST_UNUSED_DESCRIPTOR, ~0U, 0);
}

/*
 * A fatal signal while a link is made or closed leaks breakpoints in the kernel. So the keeper
 * blocks every signal, leaves the session, and ends when the recorder's sockets say so.
 */
static _Noreturn void become_keeper(const struct keeper_options *options, pid_t recorder,
                                    int requests, int commands)
{
    setsid();
    prctl(PR_SET_NAME, "covtrace-keeper");
    keep_only(requests, commands);
    (void)!chdir("/");
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    struct keeper keeper = {.options = *options,
                            .recorder = recorder,
                            .requests = REQUESTS_DESCRIPTOR,
                            .commands = COMMANDS_DESCRIPTOR};
    keeper_serve(&keeper);
    _exit(EXIT_SUCCESS);
}

/* The keeper is a grandchild, so that the caller has no zombie to reap. */
static int spawn(const struct keeper_options *options, int requests, int commands)
{
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pid_t recorder = getpid();
    pid_t child = fork();
    if (child == 0) {
        if (fork() == 0)
            become_keeper(options, recorder, requests, commands);
        _exit(EXIT_SUCCESS);
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return child < 0 ? -1 : 0;
}

int keeper_start(struct keeper_handle *handle, const struct keeper_options *options,
                 struct error *error)
{
    *handle = (struct keeper_handle){-1, -1, locks_open()};
    if (!options->pooled && attach_claim(handle->claim, options->pid, error))
        return -1;
    int requests[2] = {-1, -1}, commands[2] = {-1, -1};
    int failed = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, requests) ||
                 socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, commands) ||
                 spawn(options, requests[1], commands[1]);
    if (failed)
        error_format_errno(error, "cannot start the process that holds the probes");
    handle->requests = requests[0];
    handle->commands = commands[0];
    guard_close(&requests[1]);
    guard_close(&commands[1]);
    return failed ? -1 : 0;
}

/* The keeper echoes a command when it is done. */
static int give_command(const struct keeper_handle *handle, struct request *command,
                        int64_t deadline, const char *if_late, struct error *error)
{
    uint32_t tag = command->tag = (uint32_t)clock_now();
    int failed = protocol_send_request(handle->commands, command, NULL, deadline);
    do
        failed = failed || protocol_receive_request(handle->commands, command, NULL, deadline);
    while (!failed && command->tag != tag);
    if (failed && errno != ETIMEDOUT)
        return fail(error, ERROR_NO_PROCESS, "the recording has ended");
    return failed ? fail_errno(error, "%s", if_late) : 0;
}

int keeper_mark(const struct keeper_handle *handle, enum boundary boundary, const char *name,
                int64_t deadline, struct error *error)
{
    struct request command = {.verb = VERB_END_SPAN, .end_span = {boundary}};
    snprintf(command.text, sizeof(command.text), "%s", name);
    return give_command(handle, &command, deadline, "the probes were not armed again", error);
}

int keeper_add(const struct keeper_handle *handle, pid_t pid, uint32_t flags, bool *from_start,
               int64_t deadline, struct error *error)
{
    struct request command = {.verb = VERB_ADD_PROCESS, .add_process = {pid, flags}};
    if (give_command(handle, &command, deadline, "the process was not armed", error))
        return -1;
    *from_start = command.add_process.from_start;
    return command.add_process.failure
               ? fail(error, command.add_process.failure, "%s", command.text)
               : 0;
}

int keeper_collect(const struct keeper_handle *handle, int64_t deadline, struct error *error)
{
    return give_command(handle, &(struct request){.verb = VERB_COLLECT}, deadline,
                        "the counts were not collected", error);
}

void keeper_stop(const struct keeper_handle *handle)
{
    shutdown(handle->commands, SHUT_WR);
}

void keeper_release_claim(struct keeper_handle *handle)
{
    if (handle->claim >= 0)
        close(take(handle->claim, -1));
}

void keeper_handle_deinit(struct keeper_handle *handle)
{
    guard_close(&handle->requests);
    /* When the first process of a pid namespace exits, the kernel kills the keeper at its work. */
    if (getpid() == 1 && handle->commands >= 0) {
        keeper_stop(handle);
        descriptor_wait(handle->commands, POLLRDHUP, NEVER);
    }
    guard_close(&handle->commands);
    keeper_release_claim(handle);
    *handle = (struct keeper_handle){-1, -1, -1};
}
