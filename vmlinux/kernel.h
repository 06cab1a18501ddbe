/* The kernel types that the BPF programs read. libbpf fits the offsets to the running kernel. */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
    unsigned long bp, bx, r10, r9, r8, dx, orig_ax, ip, flags, sp;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    unsigned int flags;
};

struct super_block {
    __u32 s_dev;
};

struct inode {
    unsigned short i_mode;
    struct super_block *i_sb;
    unsigned long i_ino;
    long long i_size;
    __u32 i_generation;
};

/* The time has moved twice. libbpf ignores a suffix from "___" on. */
struct timespec64 {
    long tv_nsec;
};

struct inode___first {
    struct timespec64 i_mtime;
};

struct inode___second {
    struct timespec64 __i_mtime;
};

struct inode___third {
    __u32 i_mtime_nsec;
};

struct file {
    struct inode *f_inode;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct mm_struct {
    unsigned long saved_auxv[1];
    struct file *exe_file;
};

struct task_struct {
    struct mm_struct *mm;
    int pid, tgid;
    struct task_struct *real_parent, *group_leader;
    struct pid *thread_pid;
    char comm[16];
    struct files_struct *files;
    struct signal_struct *signal;
    __u64 start_time;
};

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop
