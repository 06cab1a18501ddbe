/* The keeper's threads, which end with their work or with the process, and are never joined. */
#pragma once

#include <sched.h>

/* Fails with errno. The thread inherits the caller's CPUs and priority. */
int thread_start_detached(void *(*run)(void *), void *argument);

/* For a thread that a target waits for, and that runs for microseconds at a time. */
void thread_make_urgent(void);
void thread_make_ordinary(void);

/*
 * A bell rings each time that a BPF ring gets a record. poll() will not do for an urgent thread: it
 * also reports a record that is half written, and the thread would spin over the preempted writer.
 */
int bell_open(int ring);
void bell_wait(int bell, int timeout_ms); /* -1 for none */
