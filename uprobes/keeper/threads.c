/* The keeper's threads. */
#include "uprobes/keeper/threads.h"

#include <errno.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "base/memory.h"

enum {
    STACK_SIZE = 256 << 10,
};

int thread_start_detached(void *(*run)(void *), void *argument)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    pthread_t thread;
    int cause = pthread_create(&thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    errno = cause;
    return cause ? -1 : 0;
}

void thread_make_urgent(void)
{
    /* Containers often allow no real-time scheduling. */
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}))
        setpriority(PRIO_PROCESS, 0, PRIO_MIN);
}

void thread_make_ordinary(void)
{
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    setpriority(PRIO_PROCESS, 0, 0);
}

int bell_open(int ring)
{
    SCOPED_DESCRIPTOR int bell = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    return epoll_ctl(bell, EPOLL_CTL_ADD, ring, &event) ? -1 : take(bell, -1);
}

void bell_wait(int bell, int timeout_ms)
{
    epoll_wait(bell, &(struct epoll_event){0}, 1, timeout_ms);
}
