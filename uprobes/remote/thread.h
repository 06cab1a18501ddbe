/* One thread under ptrace. Only the thread that has seized it may use these. They fail with errno.
 */
#pragma once

#include <signal.h>
#include <stdint.h>
#include <sys/user.h>

#define SYSCALL_STOP (SIGTRAP | 0x80)

struct remote_thread {
    pid_t id;
    int stop; /* why it is stopped: a signal, with a ptrace event above it. 0 while it is not */
    struct user_regs_struct registers;
    int64_t wait_end; /* of the call that it is to restart, or NEVER */
};

/* Attaches to the thread and asks it to stop. */
int remote_thread_seize(pid_t id);

/* Fails with ESRCH when the thread has exited, and with ETIMEDOUT. */
int remote_thread_wait(struct remote_thread *thread, int64_t deadline);

/* Lets it run to its next stop, at the latest the start or the end of a system call. */
int remote_thread_step(struct remote_thread *thread, int64_t deadline);

/* Brings a thread that is in a system call to the stop from which the kernel restarts calls. */
int remote_thread_settle(struct remote_thread *thread, int64_t deadline);

/* Detaches, and hands on the signal that it was about to get. */
void remote_thread_release(const struct remote_thread *thread);

/* Collects the thread if it has exited. Any thread of the tracer may. */
void remote_thread_reap(pid_t id);
