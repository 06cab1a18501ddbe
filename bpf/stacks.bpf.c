/* The moments at which a stack is taken: a CPU clock tick, the start of a wait, and a probe hit. */
#include "bpf/pids.bpf.h"
#include "bpf/stacks_unwind.bpf.h"
#include "maps/hits.h"

char LICENSE[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, STACK_RING_SIZE);
} records SEC(".maps");

struct followed_thread {
    __u64 period;  /* of the one clock whose ticks count */
    __u32 started; /* false in a launched command until its exec */
    __u32 waiting;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct followed_thread);
} followed SEC(".maps");

/* The loader replaces this with the hit program's map. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct trap_context);
} trap_contexts SEC(".maps");

const volatile bool with_kernel_frames, with_waits, from_exec;
struct stack_query query;
__u64 dropped;

static __always_inline void describe(struct stack_record *record, struct task_struct *task,
                                     __u8 kind)
{
    *record = (struct stack_record){
        .time = bpf_ktime_get_ns(),
        .pid = local_process_id(task),
        .tid = local_thread_id(task),
        .kind = kind,
    };
    BPF_CORE_READ_INTO(&record->thread_name, task, comm);
    BPF_CORE_READ_INTO(&record->process_name, task, group_leader, comm);
}

/* User space reads the ring at its own pace, and is woken only when it has something to do. */
static __always_inline void send(struct stack_record *record, __u64 size, bool urgent)
{
    urgent |= bpf_ringbuf_query(&records, BPF_RB_AVAIL_DATA) >
              bpf_ringbuf_query(&records, BPF_RB_RING_SIZE) / 4;
    if (bpf_ringbuf_output(&records, record, size, urgent ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP))
        __sync_fetch_and_add(&dropped, 1);
}

static __always_inline void send_event(struct task_struct *task, __u8 kind)
{
    struct stack_record record;
    describe(&record, task, kind);
    send(&record, sizeof(record), kind == STACK_RECORD_EXEC);
}

static __always_inline struct walk *begin_walk(struct task_struct *task, __u8 kind)
{
    struct walk *walk = claim_walk();
    if (walk)
        describe(&walk->record, task, kind);
    else
        __sync_fetch_and_add(&dropped, 1);
    return walk;
}

static __always_inline void count_kernel_frames(struct walk *walk, long size)
{
    walk->record.frame_count = size > 0 ? (__u64)size / WORD : 0;
}

static __always_inline void send_walk(struct walk *walk)
{
    __u64 count = walk->record.frame_count;
    barrier_var(count);
    if (count <= STACK_FRAME_LIMIT)
        send(&walk->record, sizeof(walk->record) + count * WORD,
             walk->record.end == STACK_TABLE_PENDING);
}

static __always_inline void take_stack(void *context, __u8 kind, const struct trap_context *trap)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct walk *walk = begin_walk(task, kind);
    if (!walk)
        return;
    if (trap) {
        walk->record.time = trap->time;
        walk->record.probe = trap->slot;
    } else if (with_kernel_frames) {
        count_kernel_frames(
            walk, bpf_get_stack(context, walk->frames, STACK_KERNEL_FRAME_LIMIT * WORD, 0));
    }
    walk_stack(walk, task, true);
    send_walk(walk);
    walk->busy = 0;
}

SEC("uprobe")
int on_probe(void *context)
{
    __u32 zero = 0;
    const struct trap_context *shared = bpf_map_lookup_elem(&trap_contexts, &zero);
    if (!shared)
        return 0;
    struct trap_context trap = *shared;
    take_stack(context, trap.entry ? STACK_RECORD_ENTRY : STACK_RECORD_SAMPLE, &trap);
    return 0;
}

static __always_inline struct followed_thread *find_thread(struct task_struct *task)
{
    return bpf_task_storage_get(&followed, task, NULL, 0);
}

static __always_inline struct followed_thread *follow(struct task_struct *task, bool started)
{
    struct followed_thread thread = {.started = started};
    struct followed_thread *stored =
        bpf_task_storage_get(&followed, task, &thread, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!stored)
        __sync_fetch_and_add(&dropped, 1);
    return stored;
}

/*
 * A thread born while covtrace attaches may inherit a clock and get one of its own too. Later
 * clocks have a period that is longer by a nanosecond, and only the latest counts.
 */
SEC("perf_event")
int on_tick(struct bpf_perf_event_data *context)
{
    struct followed_thread *thread = find_thread(bpf_get_current_task_btf());
    __u64 period = context->sample_period;
    if (thread && period < thread->period)
        return 0;
    if (thread)
        thread->period = period;
    take_stack(context, STACK_RECORD_SAMPLE, NULL);
    return 0;
}

/* The arguments are: preempted, the thread that leaves, the one that comes, the first's state. */
SEC("tp_btf/sched_switch")
int on_switch(__u64 *arguments)
{
    struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
    struct followed_thread *thread = find_thread(next);
    if (thread && thread->waiting) {
        thread->waiting = false;
        send_event(next, STACK_RECORD_RESUME);
    }
    if ((__u8)arguments[0] || !(__u32)arguments[3])
        return 0;
    thread = find_thread(previous);
    if (thread && thread->started && BPF_CORE_READ(previous, mm)) {
        thread->waiting = true;
        take_stack(arguments, STACK_RECORD_WAIT, NULL);
    }
    return 0;
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *arguments)
{
    if (find_thread((void *)arguments[0]))
        follow((void *)arguments[1], true);
    return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64 *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    struct followed_thread *thread = find_thread(task);
    if (thread) {
        thread->started = true;
        send_event(task, STACK_RECORD_EXEC);
    }
    return 0;
}

/* A thread that was asleep before the profile began may never pass the scheduler. */
static __always_inline void take_sleeping_stack(struct task_struct *task,
                                                struct followed_thread *thread)
{
    struct task_struct___stacks *scheduled = (void *)task;
    __u64 switches = BPF_CORE_READ(scheduled, nvcsw);
    if (!BPF_CORE_READ(scheduled, __state) || !BPF_CORE_READ(task, mm))
        return;
    struct walk *walk = begin_walk(task, STACK_RECORD_WAIT);
    if (!walk)
        return;
    thread->waiting = true;
    if (with_kernel_frames)
        count_kernel_frames(
            walk, bpf_get_task_stack(task, walk->frames, STACK_KERNEL_FRAME_LIMIT * WORD, 0));
    walk_stack(walk, task, false);
    if (thread->waiting && BPF_CORE_READ(scheduled, __state) &&
        BPF_CORE_READ(scheduled, nvcsw) == switches)
        send_walk(walk);
    walk->busy = 0;
}

/* Starts to follow the threads of one process. */
SEC("iter.s/task")
int adopt(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task || find_thread(task))
        return 0;
    struct followed_thread *thread = follow(task, !from_exec);
    if (with_waits && !from_exec && thread)
        take_sleeping_stack(task, thread);
    return 0;
}

/* Runs in the loader, which has just mapped a file in order to learn its key and number. */
SEC("raw_tp")
int identify(void)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct file_key key = {0};
    struct vm_area_struct *area = find_area(BPF_CORE_READ(task, mm), query.address);
    struct file *file = BPF_CORE_READ(area, vm_file);
    if (file)
        read_file_key(&key, file);
    const struct stack_file *known = area ? find_file(&key, file) : NULL;
    query.start = BPF_CORE_READ(area, vm_start);
    query.key = key;
    query.number = known ? known->number : 0;
    return 0;
}
