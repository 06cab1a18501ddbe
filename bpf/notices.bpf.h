/*
 * Tells the keeper what happens to members, and holds a thread where probes must be armed first.
 *
 * A hold starts here as a short, bounded spin. A catcher thread of the keeper turns it into a
 * ptrace stop, which the kernel ends by itself if the keeper dies (uprobes/keeper/holds.c).
 */
#pragma once

#include "bpf/pids.bpf.h"
#include "maps/hits.h"

#define NOTICE_RING_SIZE (1 << 20)
#define SPIN_LIMIT_NS 50000000
#define SPIN_ROUNDS 19

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct slot) * SLOTS_PER_PAGE);
} hit_buffer SEC(".maps");

/* The selected processes, by pid, with their enum member_flags. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 16384);
    __type(key, __u32);
    __type(value, __u32);
} members SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, NOTICE_RING_SIZE);
} notices SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 18);
} holds SEC(".maps");

__u32 catcher_count; /* 0 while nothing is held */
__u32 catcher_cpus[CATCHER_LIMIT];
__u32 blocked_catchers;
__u32 holds_begun;
__u32 waiting[WAITING_SIZE]; /* a spinning thread's id, at that id; the catcher clears it */

static __always_inline struct hit_counters *counters(void)
{
    __u32 zero = 0;
    return bpf_map_lookup_elem(&hit_buffer, &zero);
}

#define COUNT(field)                                                                               \
    do {                                                                                           \
        struct hit_counters *all = counters();                                                     \
        if (all)                                                                                   \
            __sync_fetch_and_add(&all->field, 1);                                                  \
    } while (0)

/*
 * The verifier follows each turn of a loop, but checks a global function once. So short loops in
 * nested ones make a long loop that is cheap to load, and needs no bpf_loop(), which 5.15 lacks.
 * Each returns 1 when the wait is over.
 */
#define DEFINE_SPIN(name, is_over)                                                                 \
    __noinline int name(__u32 thread, __u64 deadline)                                              \
    {                                                                                              \
        _Pragma("nounroll") for (int round = 0; round < SPIN_ROUNDS;                               \
                                 round++) if (is_over) return 1;                                   \
        return 0;                                                                                  \
    }

DEFINE_SPIN(spin_1, *(volatile __u32 *)&waiting[thread % WAITING_SIZE] != thread ||
                        bpf_ktime_get_ns() > deadline)
DEFINE_SPIN(spin_2, spin_1(thread, deadline))
DEFINE_SPIN(spin_3, spin_2(thread, deadline))
DEFINE_SPIN(spin_4, spin_3(thread, deadline))
DEFINE_SPIN(spin_5, spin_4(thread, deadline))

/*
 * A spin may keep its CPU from the scheduler, so one catcher's CPU always stays free. The thread
 * that does not spin there is preempted by that catcher on its way back to user space.
 */
__noinline int wait_for_catcher(__u32 thread)
{
    __u32 cpu = bpf_get_smp_processor_id();
    __u32 blocks = 0;
    for (__u32 index = 0; index < CATCHER_LIMIT; index++)
        blocks |= index < catcher_count && catcher_cpus[index] == cpu;
    if (__sync_fetch_and_add(&blocked_catchers, blocks) + blocks < catcher_count)
        spin_5(thread, bpf_ktime_get_ns() + SPIN_LIMIT_NS);
    __sync_fetch_and_add(&blocked_catchers, -blocks);
    waiting[thread % WAITING_SIZE] = 0;
    return 0;
}

static __always_inline bool post_notice(struct notice *notice)
{
    bool urgent = notice->kind == NOTICE_EXIT || (notice->kind == NOTICE_FORK && !notice->held) ||
                  bpf_ringbuf_query(&notices, BPF_RB_AVAIL_DATA) > NOTICE_RING_SIZE / 4;
    if (bpf_ringbuf_output(&notices, notice, sizeof(*notice),
                           urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP) == 0)
        return true;
    COUNT(dropped_notices);
    return false;
}

/* Holds the notice's thread; `announce` also posts the notice, which then says that it is held. */
static __always_inline bool hold(struct notice *notice, bool announce)
{
    if (!catcher_count)
        return false;
    struct notice *request = bpf_ringbuf_reserve(&holds, sizeof(*request), 0);
    if (!request) {
        COUNT(dropped_notices);
        return false;
    }
    __sync_fetch_and_add(&holds_begun, 1);
    notice->held = true;
    if (announce)
        post_notice(notice);
    *request = *notice;
    waiting[notice->thread % WAITING_SIZE] = notice->thread;
    bpf_ringbuf_submit(request, BPF_RB_FORCE_WAKEUP);
    wait_for_catcher(notice->thread);
    return true;
}
