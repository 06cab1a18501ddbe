/* Stopping, stepping and releasing one thread, without losing a signal of its own. */
#include "uprobes/remote/thread.h"

#include <errno.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

#define BUSY_WAIT (MILLISECOND / 4)

int remote_thread_seize(pid_t id)
{
    return ptrace(PTRACE_SEIZE, id, NULL, PTRACE_O_TRACESYSGOOD) ||
                   ptrace(PTRACE_INTERRUPT, id, NULL, NULL)
               ? -1
               : 0;
}

/* WNOWAIT leaves a signal with the thread, which gets it even if covtrace dies now. */
static siginfo_t peek(pid_t id, int flags)
{
    siginfo_t info = {0};
    if (waitid(P_PID, id, &info, WEXITED | WSTOPPED | WNOWAIT | __WALL | flags))
        info.si_code = CLD_EXITED;
    return info;
}

int remote_thread_wait(struct remote_thread *thread, int64_t deadline)
{
    thread->stop = 0;
    int64_t began = clock_now();
    siginfo_t info;
    while (!(info = peek(thread->id, deadline == NEVER ? 0 : WNOHANG)).si_code) {
        int64_t now = clock_now();
        errno = ETIMEDOUT;
        if (now > deadline)
            return -1;
        if (now - began < BUSY_WAIT)
            sched_yield();
        else
            usleep(50);
    }
    errno = ESRCH;
    if (info.si_code != CLD_TRAPPED)
        return -1;
    thread->stop = info.si_status;
    return (int)ptrace(PTRACE_GETREGS, thread->id, NULL, &thread->registers);
}

static long pending_signal(const struct remote_thread *thread)
{
    return thread->stop < NSIG ? thread->stop : 0;
}

int remote_thread_step(struct remote_thread *thread, int64_t deadline)
{
    return ptrace(PTRACE_SYSCALL, thread->id, NULL, pending_signal(thread))
               ? -1
               : remote_thread_wait(thread, deadline);
}

int remote_thread_settle(struct remote_thread *thread, int64_t deadline)
{
    if (thread->stop != SYSCALL_STOP)
        return 0;
    return ptrace(PTRACE_INTERRUPT, thread->id, NULL, NULL) ||
                   ptrace(PTRACE_CONT, thread->id, NULL, NULL)
               ? -1
               : remote_thread_wait(thread, deadline);
}

void remote_thread_release(const struct remote_thread *thread)
{
    ptrace(PTRACE_DETACH, thread->id, NULL, pending_signal(thread));
}

void remote_thread_reap(pid_t id)
{
    siginfo_t info = peek(id, WNOHANG);
    if (info.si_pid && info.si_code != CLD_TRAPPED)
        waitid(P_PID, id, &info, WEXITED | WNOHANG | __WALL);
}
