/*
 * Keeps a container's runtime from executing its program while a worker gets ready for that.
 * It is a ptrace stop, which its parent does not see and which ends if the agent does. The thread
 * that closes a gate must open it.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* False if the process cannot be stopped. */
bool gate_close(pid_t pid);

/* False if the process has not stopped yet, or has ended. */
bool gate_open(pid_t pid);
