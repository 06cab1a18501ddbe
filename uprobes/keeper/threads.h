/* The keeper's threads, which end with their work or with the process, and are never joined. */
#pragma once

#include <sched.h>

/* Fails with errno. The thread inherits the caller's CPUs and priority. */
int thread_start(void *(*run)(void *), void *argument);

/* For a thread that a target waits for, and that runs for microseconds at a time. */
void thread_make_urgent(void);
void thread_make_ordinary(void);
