/*
 * Holds a thread while the code that it is about to run is armed.
 *
 * The BPF program spins for a few microseconds, until a catcher has interrupted the thread with
 * ptrace. SIGSTOP would show to the parent and outlive covtrace; a ptrace stop does neither. The
 * thread is traced for this one stop only, so signals and debuggers work as ever.
 *
 * Catchers are pinned to different CPUs, as the spinning thread may not give up its own. Only the
 * thread that attached can control a tracee, so a catcher that catches starts its successor.
 */
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "hits.skel.h"
#include "uprobes/keeper/state.h"
#include "uprobes/keeper/threads.h"
#include "uprobes/remote/thread.h"

#define EXIT_PATIENCE (30 * MILLISECOND) /* of the 50 for which a thread spins */

enum {
    LOADER_STEP_LIMIT = 256,
    LONGEST_INSTRUCTION = 15,
};

struct holds {
    struct keeper *keeper;
    pthread_mutex_t lock;
    struct ring_buffer *ring;
    struct notice next;
    cpu_set_t all_cpus;
};

/* One CPU's succession of catching threads. */
struct catcher {
    struct holds *holds;
    int bell;
};

static bool continues_loading(const struct user_regs_struct *registers)
{
    return registers->orig_rax == SYS_mprotect || registers->orig_rax == SYS_munmap ||
           (registers->orig_rax == SYS_mmap && (registers->r10 & MAP_FIXED));
}

/* Lets the loader map the library's other segments. False if a signal took the thread away. */
static bool finish_loading(struct remote_thread *tracee)
{
    for (int step = 0; step < LOADER_STEP_LIMIT; step++) {
        if (remote_thread_step(tracee, NEVER) || tracee->stop != SYSCALL_STOP)
            return false;
        if (!continues_loading(&tracee->registers))
            return true;
    }
    return false;
}

static bool end_spin(struct keeper *keeper, uint32_t thread)
{
    return __sync_bool_compare_and_swap(&keeper->bpf->bss->waiting[thread % WAITING_SIZE], thread,
                                        0);
}

static void *catch_threads(void *argument);

static void step_down(struct catcher *catcher)
{
    thread_start_detached(catch_threads, catcher);
    thread_make_ordinary();
    sched_setaffinity(0, sizeof(catcher->holds->all_cpus), &catcher->holds->all_cpus);
}

static bool lock_within(struct keeper *keeper, int64_t limit)
{
    int64_t deadline = clock_now() + limit;
    struct timespec until = {deadline / SECOND, deadline % SECOND};
    return pthread_mutex_clocklock(&keeper->lock, CLOCK_MONOTONIC, &until) == 0;
}

static void hold(struct catcher *catcher, const struct notice *notice)
{
    struct keeper *keeper = catcher->holds->keeper;
    struct catch caught = {.notice = *notice};
    struct remote_thread tracee = {.id = (pid_t)notice->thread};
    bool seized = remote_thread_seize(tracee.id) == 0;
    bool was_spinning = end_spin(keeper, notice->thread);
    step_down(catcher);

    if (seized && remote_thread_wait(&tracee, NEVER) == 0) {
        uint64_t slack = notice->kind == NOTICE_TEST ? LONGEST_INSTRUCTION : 0;
        caught.in_time = was_spinning || tracee.registers.rip - notice->address <= slack;
        caught.mapped = tracee.registers.rax;
        caught.is_stopped = true;
        if (caught.in_time && notice->kind == NOTICE_LOAD)
            caught.in_time = finish_loading(&tracee);
    } else {
        /* Killed on the spot, it ran nothing. */
        caught.in_time = seized && was_spinning;
    }
    if (!lock_within(keeper, keeper->options.hold_limit)) {
        remote_thread_release(&tracee);
        caught.in_time = caught.is_stopped = seized = false;
        pthread_mutex_lock(&keeper->lock);
    }
    arrival_handle(keeper, &caught);
    if (seized)
        remote_thread_release(&tracee);
    pthread_mutex_unlock(&keeper->lock);
}

/* An exiting thread cannot be stopped, so it spins through the audit, or goes without one. */
static void audit_exit(struct catcher *catcher, const struct notice *notice)
{
    struct keeper *keeper = catcher->holds->keeper;
    thread_start_detached(catch_threads, catcher);
    if (lock_within(keeper, EXIT_PATIENCE)) {
        arrival_handle(keeper, &(struct catch){.notice = *notice, .in_time = true});
        pthread_mutex_unlock(&keeper->lock);
    }
    end_spin(keeper, notice->thread);
}

/* The error makes libbpf stop after one record. */
static int take_one(void *context, void *record, size_t size)
{
    (void)size;
    ((struct holds *)context)->next = *(struct notice *)record;
    return -EAGAIN;
}

static bool take_notice(struct holds *holds, struct notice *notice)
{
    pthread_mutex_lock(&holds->lock);
    bool found = ring_buffer__consume(holds->ring) == -EAGAIN;
    *notice = holds->next;
    pthread_mutex_unlock(&holds->lock);
    return found;
}

static void *catch_threads(void *argument)
{
    struct catcher *catcher = argument;
    struct notice notice;
    while (!take_notice(catcher->holds, &notice))
        bell_wait(catcher->bell, -1);
    if (notice.kind == NOTICE_EXIT)
        audit_exit(catcher, &notice);
    else
        hold(catcher, &notice);
    catcher->holds->keeper->holds_done++;
    return NULL;
}

/* The thread inherits its CPU and its priority, and so has them before the first hold. */
static bool start_catcher(struct holds *holds, int cpu)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    struct catcher *catcher = memory_allocate(1, sizeof(*catcher));
    *catcher = (struct catcher){holds, bell_open(bpf_map__fd(holds->keeper->bpf->maps.holds))};
    return catcher->bell >= 0 && !sched_setaffinity(0, sizeof(one), &one) &&
           !thread_start_detached(catch_threads, catcher);
}

/* Each hold says whether it came in time, and the recording is not over until it has. */
void holds_finish(struct keeper *keeper)
{
    int64_t deadline = clock_now() + SECOND;
    const volatile uint32_t *begun = &keeper->bpf->bss->holds_begun;
    pthread_mutex_unlock(&keeper->lock);
    while (keeper->holds_done != *begun && clock_now() < deadline)
        usleep(100);
    pthread_mutex_lock(&keeper->lock);
}

int holds_start(struct keeper *keeper, struct error *error)
{
    struct holds *holds = memory_allocate(1, sizeof(*holds));
    holds->keeper = keeper;
    pthread_mutex_init(&holds->lock, NULL);
    holds->ring = ring_buffer__new(bpf_map__fd(keeper->bpf->maps.holds), take_one, holds, NULL);
    if (!holds->ring || sched_getaffinity(0, sizeof(holds->all_cpus), &holds->all_cpus))
        return fail_errno(error, "cannot prepare to follow children");

    uint32_t count = 0;
    thread_make_urgent();
    for (int cpu = 0; cpu < CPU_SETSIZE && count < CATCHER_LIMIT; cpu++)
        if (CPU_ISSET(cpu, &holds->all_cpus) && start_catcher(holds, cpu))
            keeper->bpf->bss->catcher_cpus[count++] = cpu;
    sched_setaffinity(0, sizeof(holds->all_cpus), &holds->all_cpus);
    thread_make_ordinary();
    keeper->bpf->bss->catcher_count = count;
    return count ? 0 : fail_errno(error, "cannot start a thread");
}
