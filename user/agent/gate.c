/* Stops a process, and lets it go on. */
#include "user/agent/gate.h"

#include <signal.h>
#include <stddef.h>
#include <sys/ptrace.h>

bool gate_close(pid_t pid)
{
    return ptrace(PTRACE_SEIZE, pid, NULL, NULL) == 0 &&
           ptrace(PTRACE_INTERRUPT, pid, NULL, NULL) == 0;
}

/* A signal may have stopped it first, and must still reach it. */
bool gate_open(pid_t pid)
{
    siginfo_t stop;
    if (ptrace(PTRACE_GETSIGINFO, pid, NULL, &stop))
        return false;
    long pending = stop.si_code >> 8 == PTRACE_EVENT_STOP ? 0 : stop.si_signo;
    return ptrace(PTRACE_DETACH, pid, NULL, pending) == 0;
}
