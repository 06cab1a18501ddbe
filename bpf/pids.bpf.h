/* Pids as the loader's pid namespace sees them. The loader runs learn_namespace() once. */
#pragma once

#include "vmlinux/kernel.h"

__u32 namespace_level;
__u64 namespace_address;

static __always_inline struct upid *upid_at(struct pid *pid, __u32 level)
{
    return (void *)&pid->numbers + level * bpf_core_type_size(struct upid);
}

SEC("raw_tp")
int learn_namespace(void)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    namespace_level = BPF_CORE_READ(pid, level);
    struct upid *upid = upid_at(pid, namespace_level);
    namespace_address = (__u64)BPF_CORE_READ(upid, ns);
    return 0;
}

/* 0 for a task outside the namespace. */
static __always_inline __u32 local_thread_id(struct task_struct *task)
{
    if (!namespace_level)
        return BPF_CORE_READ(task, pid);
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *upid = upid_at(pid, namespace_level);
    if (BPF_CORE_READ(pid, level) < namespace_level ||
        (__u64)BPF_CORE_READ(upid, ns) != namespace_address)
        return 0;
    return BPF_CORE_READ(upid, nr);
}

static __always_inline __u32 local_process_id(struct task_struct *task)
{
    if (!namespace_level)
        return BPF_CORE_READ(task, tgid);
    return local_thread_id(BPF_CORE_READ(task, group_leader));
}
