/* Threads that take no signals, so that those go on reaching the threads of the caller. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <signal.h>

/* Fails with errno. */
static inline int thread_start(pthread_t *thread, void *(*run)(void *context), void *context)
{
    sigset_t all, previous;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); /* a fault that is blocked passes its handler by, and kills */
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int cause = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    errno = cause;
    return cause ? -1 : 0;
}
