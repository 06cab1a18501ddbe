/* Reports the processes that are born into a container, which its runtime is about to exec. */
#include "bpf/pids.bpf.h"
#include "maps/births.h"

char LICENSE[] SEC("license") = "GPL";

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct nsproxy {
    struct mnt_namespace *mnt_ns;
};

struct task_struct___namespaces {
    struct nsproxy *nsproxy;
};
#pragma clang attribute pop

/* Of struct birth. What does not fit is found by the next scan. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 16);
} births SEC(".maps");

static __always_inline void *mounts_of(struct task_struct *task)
{
    return BPF_CORE_READ((struct task_struct___namespaces *)task, nsproxy, mnt_ns);
}

static __always_inline __u32 depth_of(struct task_struct *task)
{
    return BPF_CORE_READ(task, thread_pid, level);
}

/* runc makes the process its own sibling, so the parent is not always the task that forks. */
SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
    struct task_struct *child = (void *)context->args[1];
    struct task_struct *parent = BPF_CORE_READ(child, real_parent);
    if (BPF_CORE_READ(child, pid) != BPF_CORE_READ(child, tgid) ||
        (mounts_of(child) == mounts_of(parent) && depth_of(child) == depth_of(parent)))
        return 0;
    struct birth birth = {bpf_ktime_get_ns(), local_process_id(child), 0};
    if (birth.pid)
        bpf_ringbuf_output(&births, &birth, sizeof(birth), BPF_RB_FORCE_WAKEUP);
    return 0;
}
