/* The further kernel types that the unwinder reads. libbpf ignores a suffix from "___" on. */
#pragma once

#include "vmlinux/kernel.h"

#define VM_EXEC 0x4
#define VM_SHARED 0x8
#define PAGE_SHIFT 12

/* Part of the kernel's stable interface; its header would define struct pt_regs again. */
struct bpf_perf_event_data {
    __u64 registers[21];
    __u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct maple_tree {
    void *ma_root;
};

struct maple_range_64 {
    unsigned long pivot[15];
    void *slot[16];
};

struct maple_arange_64 {
    unsigned long pivot[9];
    void *slot[10];
};

struct mm_struct___stacks {
    struct maple_tree mm_mt;
    unsigned long start_stack;
    struct {
        void *vdso;
    } context;
};

struct vm_area_struct {
    unsigned long vm_start, vm_end, vm_flags, vm_pgoff;
    struct mm_struct *vm_mm;
    struct file *vm_file;
};

struct qstr {
    const unsigned char *name;
};

struct dentry {
    struct qstr d_name;
};

struct path {
    struct dentry *dentry;
};

struct file___stacks {
    struct path f_path;
};

struct task_struct___stacks {
    unsigned int __state;
    unsigned long nvcsw;
    unsigned int in_execve : 1;
};

#pragma clang attribute pop
