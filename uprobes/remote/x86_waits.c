/* A stop interrupts the system call that a thread is in. This hides that from it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/search.h"
#include "uprobes/remote/state.h"

enum timeout_form {
    NO_TIMEOUT,
    MILLISECONDS_IN_FOURTH,
    TIMESPEC_IN_THIRD,
    TIMESPEC_IN_FOURTH,
    TIMESPEC_IN_FIFTH,
};

/* These end with EINTR at any stop. They have done nothing by then, so they can begin again. */
static const struct restartable {
    long number;
    enum timeout_form timeout;
    long when_over; /* its result */
    bool is_divisible;
} restartables[] = {
    {SYS_epoll_wait, MILLISECONDS_IN_FOURTH, 0, false},
    {SYS_epoll_pwait, MILLISECONDS_IN_FOURTH, 0, false},
    {SYS_epoll_pwait2, TIMESPEC_IN_FOURTH, 0, false},
    {SYS_rt_sigtimedwait, TIMESPEC_IN_THIRD, -EAGAIN, false},
    {SYS_semtimedop, TIMESPEC_IN_FOURTH, -EAGAIN, false},
    {SYS_io_getevents, TIMESPEC_IN_FIFTH, 0, false},
    {.number = SYS_semop},
    {.number = SYS_io_uring_enter},
    {.number = SYS_accept},
    {.number = SYS_accept4},
    {.number = SYS_connect},
    {.number = SYS_read},
    {.number = SYS_readv},
    {.number = SYS_recvfrom},
    {.number = SYS_recvmsg},
    {.number = SYS_recvmmsg},
    {.number = SYS_sendmmsg},
    {SYS_write, .is_divisible = true},
    {SYS_sendto, .is_divisible = true},
    {SYS_writev, .is_divisible = true},
    {SYS_sendmsg, .is_divisible = true},
    {SYS_sendfile, .is_divisible = true},
    {SYS_splice, .is_divisible = true},
};

static const struct restartable *find_restartable(long number)
{
    for (size_t index = 0; index < COUNT_OF(restartables); index++)
        if (restartables[index].number == number)
            return &restartables[index];
    return NULL;
}

/* The rest of these can be asked for with the same call. */
static bool can_be_finished(long number)
{
    return number == SYS_write || number == SYS_sendto;
}

bool wait_would_be_cut(pid_t thread)
{
    SCOPED_DESCRIPTOR int file = process_open(thread, "syscall", O_RDONLY);
    char line[256] = "";
    (void)!read(file, line, sizeof(line) - 1);
    char *rest;
    long number = strtol(line, &rest, 10);
    const struct restartable *call = rest == line ? NULL : find_restartable(number);
    uint64_t arguments[4];
    for (size_t index = 0; index < COUNT_OF(arguments); index++)
        arguments[index] = strtoull(rest, &rest, 16);
    return (call && call->is_divisible && !can_be_finished(number)) ||
           (call && number == SYS_recvfrom && (arguments[3] & MSG_WAITALL)) ||
           (call && number == SYS_recvmsg && (arguments[2] & MSG_WAITALL));
}

/* In nanoseconds; 0 without one. */
static int64_t timeout_of(const struct remote *remote, const struct user_regs_struct *registers,
                          enum timeout_form form)
{
    if (form <= MILLISECONDS_IN_FOURTH)
        return form && (int)registers->r10 > 0 ? (int)registers->r10 * MILLISECOND : 0;
    uint64_t address = form == TIMESPEC_IN_THIRD    ? registers->rdx
                       : form == TIMESPEC_IN_FOURTH ? registers->r10
                                                    : registers->r8;
    struct timespec time;
    return remote_read(remote, address, &time, sizeof(time)) || (uint64_t)time.tv_sec > INT32_MAX
               ? 0
               : time.tv_sec * SECOND + time.tv_nsec % SECOND;
}

static long count_sleeps(pid_t thread)
{
    SCOPED_MEMORY char *count = remote_status_field(thread, "voluntary_ctxt_switches");
    return count ? strtol(count, NULL, 10) : 0;
}

/*
 * A restart has the whole timeout again, so many stops could put its end off for ever. It is still
 * the same wait if the thread has slept just twice since: in the call, and for this stop.
 */
static int64_t end_of_wait(const struct remote *remote, const struct remote_thread *thread,
                           int64_t timeout)
{
    array_each(earlier, *remote->options.waits)
        if (earlier->thread == thread->id && count_sleeps(thread->id) == earlier->sleeps + 2)
            return earlier->end;
    return clock_now() + timeout;
}

static void restart(struct remote *remote, struct remote_thread *thread,
                    const struct restartable *call)
{
    int64_t timeout = timeout_of(remote, &thread->registers, call->timeout);
    int64_t end = timeout && remote->options.waits ? end_of_wait(remote, thread, timeout) : NEVER;
    bool is_over = clock_now() >= end;
    thread->registers.rax = is_over ? call->when_over : RESTART_IF_NO_HANDLER;
    thread->wait_end = is_over ? NEVER : end;
    ptrace(PTRACE_SETREGS, thread->id, NULL, &thread->registers);
}

/* A signal never cuts a write to a file short. Where nothing blocks, one more try does no harm. */
static bool was_cut(const struct remote_thread *thread)
{
    const struct user_regs_struct *registers = &thread->registers;
    if (!can_be_finished((long)registers->orig_rax) || (long)registers->rax <= 0 ||
        registers->rax >= registers->rdx)
        return false;
    SCOPED_MEMORY char *path = string_format("/proc/%d/fd/%d", thread->id, (int)registers->rdi);
    struct stat status;
    return !stat(path, &status) && !S_ISREG(status.st_mode) && !S_ISBLK(status.st_mode);
}

void wait_mend(struct remote *remote, struct remote_thread *thread)
{
    const struct restartable *call = find_restartable((long)thread->registers.orig_rax);
    thread->wait_end = NEVER;
    if (call && (long)thread->registers.rax == -EINTR)
        restart(remote, thread, call);
    else if (was_cut(thread))
        remote_finish_call(remote, thread);
}

void waits_remember(const struct remote *remote)
{
    if (!remote->options.waits)
        return;
    array_clear(*remote->options.waits);
    array_each(thread, remote->threads)
        if (thread->stop && thread->wait_end != NEVER)
            arrput(*remote->options.waits,
                   ((struct remote_wait){thread->id, count_sleeps(thread->id), thread->wait_end}));
}
