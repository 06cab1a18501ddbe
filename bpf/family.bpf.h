/* The life of the selected processes: fork, exec, loading a library, signals and exit. */
#pragma once

#include <asm/unistd.h>
#include <linux/auxvec.h>
#include <linux/mman.h>

#include "bpf/file_key.bpf.h"
#include "bpf/notices.bpf.h"

#define SIGNAL_GROUP_EXIT 4
#define ANY_EXECUTE_BIT 0111
#define LOADER_SIZE (1 << 19)
/* A server that forks for each request cannot afford an audit of each child. */
#define AUDIT_AGE_NS 1000000000

/* Files that were examined and left out. Loading one again is not worth a hold. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 2048);
    __type(key, struct file_key);
    __type(value, __u8);
} ignored_files SEC(".maps");

const volatile bool pooled, follow_children;
bool hold_forks, hold_threads, has_stubs;

static __always_inline struct pt_regs *user_registers(void)
{
    return (void *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

/* Starts a notice about the current thread, if its process is a member. */
static __always_inline __u32 *begin_notice(struct notice *notice, enum notice_kind kind)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    __u32 pid = local_process_id(task);
    __u32 *flags = bpf_map_lookup_elem(&members, &pid);
    if (!flags)
        return NULL;
    struct pt_regs *registers = user_registers();
    notice->kind = kind;
    notice->pid = pid;
    notice->thread = local_thread_id(task);
    notice->flags = *flags;
    notice->address = BPF_CORE_READ(registers, ip);
    notice->time = bpf_ktime_get_ns();
    return flags;
}

/* Runs in the parent, before the child is first woken. */
SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
    struct task_struct *parent = (void *)context->args[0];
    struct task_struct *child = (void *)context->args[1];
    struct notice notice = {0};
    if (BPF_CORE_READ(child, tgid) == BPF_CORE_READ(parent, tgid)) {
        if (!hold_threads || !begin_notice(&notice, NOTICE_THREAD))
            return 0;
        notice.thread = local_thread_id(child);
        hold(&notice, false);
        return 0;
    }
    __u32 pid = local_process_id(child);
    /* What a container runtime forks before its exec is the runtime's own business. */
    if (!begin_notice(&notice, NOTICE_FORK) || (notice.flags & MEMBER_STARTING)) {
        /* A member that exited while it was being added leaves its pid behind. */
        bpf_map_delete_elem(&members, &pid);
        return 0;
    }
    notice.detail = notice.pid;
    notice.pid = notice.thread = pid;
    notice.flags = follow_children ? 0 : MEMBER_IGNORED;
    if (BPF_CORE_READ(child, mm) == BPF_CORE_READ(parent, mm))
        notice.flags |= MEMBER_SHARES_MEMORY;
    if (bpf_map_update_elem(&members, &pid, &notice.flags, BPF_ANY))
        COUNT(dropped_notices);
    if (!(((follow_children && hold_forks) || has_stubs) && hold(&notice, true)))
        post_notice(&notice);
    return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void)
{
    struct notice notice = {0};
    __u32 *flags = begin_notice(&notice, NOTICE_EXEC);
    if (!flags)
        return 0;
    if (*flags & MEMBER_IGNORED) {
        bpf_map_delete_elem(&members, &notice.pid);
        notice.kind = NOTICE_EXIT;
        post_notice(&notice);
        return 0;
    }
    *flags = 0;
    struct task_struct *task = (void *)bpf_get_current_task();
    read_file_key(&notice.file, BPF_CORE_READ(task, mm, exe_file));
    hold(&notice, true);
    return 0;
}

static __always_inline bool is_in_loader(__u64 address)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct mm_struct *memory = BPF_CORE_READ(task, mm);
    __u64 vector[20];
    bpf_core_read(vector, sizeof(vector), &memory->saved_auxv);
    for (int index = 0; index < 20; index += 2)
        if (vector[index] == AT_BASE)
            return address - vector[index + 1] < LOADER_SIZE;
    return false;
}

static __always_inline struct file *file_of_descriptor(__u32 descriptor)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    struct fdtable *table = BPF_CORE_READ(task, files, fdt);
    struct file *file = NULL;
    if (descriptor < BPF_CORE_READ(table, max_fds))
        bpf_probe_read_kernel(&file, sizeof(void *), BPF_CORE_READ(table, fd) + descriptor);
    return file;
}

/*
 * A loader starts on a library with an mmap that lets the kernel choose the address. This
 * tracepoint sees it without slowing every system call, and works in children, which a probe in
 * the loader would not.
 */
SEC("raw_tp/vm_unmapped_area")
int on_mmap(struct bpf_raw_tracepoint_args *context)
{
    struct notice notice = {0};
    if ((long)context->args[0] < 0 || !begin_notice(&notice, NOTICE_LOAD) ||
        (notice.flags & (MEMBER_IGNORED | MEMBER_STARTING)))
        return 0;
    struct pt_regs *registers = user_registers();
    __u64 protection = BPF_CORE_READ(registers, dx);
    __u32 flags = BPF_CORE_READ(registers, r10);
    if (BPF_CORE_READ(registers, orig_ax) != __NR_mmap || (protection & PROT_WRITE) ||
        (flags & MAP_SHARED) || BPF_CORE_READ(registers, r9))
        return 0;

    if (flags & MAP_ANONYMOUS) {
        /*
         * glibc reserves room first for a library that is aligned to more than a page. Later
         * versions add MAP_DENYWRITE, which only loaders use.
         */
        if (protection || (flags & ~MAP_DENYWRITE) != (MAP_PRIVATE | MAP_ANONYMOUS) ||
            !((flags & MAP_DENYWRITE) || is_in_loader(notice.address)))
            return 0;
    } else {
        struct file *file = file_of_descriptor(BPF_CORE_READ(registers, r8));
        if (!(flags & MAP_DENYWRITE) && !(BPF_CORE_READ(file, f_inode, i_mode) & ANY_EXECUTE_BIT) &&
            !is_in_loader(notice.address))
            return 0;
        read_file_key(&notice.file, file);
        if (bpf_map_lookup_elem(&ignored_files, &notice.file))
            return 0;
    }
    hold(&notice, true);
    return 0;
}

/*
 * A signal can end a block before its probe: the address says how far the block got. One that is
 * likely to return may come in storms, and leaves half of the ring to the other notices.
 */
SEC("raw_tp/signal_deliver")
int on_signal(struct bpf_raw_tracepoint_args *context)
{
    struct notice notice = {0};
    if (!begin_notice(&notice, NOTICE_SIGNAL) || (notice.flags & MEMBER_IGNORED))
        return 0;
    struct pt_regs *registers = user_registers();
    notice.detail = context->args[0];
    if ((long)BPF_CORE_READ(registers, orig_ax) >= 0)
        return 0;
    __u64 handler = 0;
    bpf_probe_read_kernel(&handler, sizeof(handler), (void *)context->args[2]);
    if (handler && !signal_is_fault(notice.detail) &&
        bpf_ringbuf_query(&notices, BPF_RB_AVAIL_DATA) > NOTICE_RING_SIZE / 2)
        COUNT(dropped_signals);
    else
        post_notice(&notice);
    return 0;
}

/*
 * The kernel matches a link by the main thread. Once that has left, closing another process's link
 * takes this one's breakpoints too. So the last look at a dying process comes with the exit of that
 * thread, if the memory is still there, as it is from Linux 6.16. A pool lets go of it then.
 */
SEC("raw_tp/sched_process_exit")
int on_process_exit(void)
{
    struct task_struct *task = (void *)bpf_get_current_task();
    bool is_last = !BPF_CORE_READ(task, signal, live.counter);
    bool is_dying = BPF_CORE_READ(task, pid) == BPF_CORE_READ(task, tgid) &&
                    (BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT);
    struct notice notice = {0};
    __u32 *flags = is_last || is_dying ? begin_notice(&notice, NOTICE_EXIT) : NULL;
    /* The keeper forgets a process at the news of its end, so that news waits for the audit. */
    if (!flags || (notice.flags & MEMBER_IN_LAST_AUDIT))
        return 0;
    __u64 age = notice.time - BPF_CORE_READ(task, group_leader, start_time);
    bool is_audited = !(notice.flags & (MEMBER_DYING | MEMBER_IGNORED | MEMBER_STARTING)) &&
                      ((notice.flags & MEMBER_AUDIT_AT_EXIT) || age > AUDIT_AGE_NS);
    bool ends = is_last || pooled;
    if (is_dying)
        *flags |= MEMBER_DYING | (is_audited && !ends ? MEMBER_IN_LAST_AUDIT : 0);
    if (ends && bpf_map_delete_elem(&members, &notice.pid))
        return 0;
    if (is_audited && BPF_CORE_READ(task, mm))
        hold(&notice, false);
    if (is_audited && !ends && (flags = bpf_map_lookup_elem(&members, &notice.pid))) {
        __sync_fetch_and_and(flags, ~MEMBER_IN_LAST_AUDIT);
        ends = !BPF_CORE_READ(task, signal, live.counter) &&
               bpf_map_delete_elem(&members, &notice.pid) == 0;
    }
    if (ends)
        post_notice(&notice);
    return 0;
}

/* Where each member's threads last entered the kernel. It stops nothing, unlike ptrace. */
SEC("iter/task")
int list_threads(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    struct thread_registers thread = {.pid = local_process_id(task)};
    if (!bpf_map_lookup_elem(&members, &thread.pid))
        return 0;
    struct pt_regs *registers = (void *)bpf_task_pt_regs(task);
    thread.ip = BPF_CORE_READ(registers, ip);
    thread.sp = BPF_CORE_READ(registers, sp);
    bpf_seq_write(context->meta->seq, &thread, sizeof(thread));
    return 0;
}
