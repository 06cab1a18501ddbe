/*
 * From an address to its mapping and its file. bpf_find_vma() works only once for each interrupt,
 * so this descends the maple tree of mappings itself, without a lock, and checks what it finds.
 * The loader tries it on a mapping of its own before it trusts it.
 */
#pragma once

#include "bpf/file_key.bpf.h"
#include "maps/stacks.h"
#include "vmlinux/stacks.h"

enum {
    MAPLE_DEPTH_LIMIT = 8,
    MAPLE_NODE_MASK = 0xff,
    MAPLE_TYPE_SHIFT = 3,
    MAPLE_TYPE_MASK = 0xf,
    MAPLE_LEAF = 1,
    MAPLE_ARANGE = 3,
    MAPLE_RANGE_PIVOTS = 15,
    MAPLE_ARANGE_PIVOTS = 9,
};

struct mapping {
    __u64 start, end;
    __u64 bias; /* an address minus its offset in the file */
    __u32 file; /* 0 for generated code */
    __u32 state, root, depth;
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, STACK_FILE_LIMIT);
    __type(key, struct file_key);
    __type(value, struct stack_file);
} files SEC(".maps");

__u32 last_file_number;

/* Global, like others here, so that the verifier checks it once and not for each way to it. */
__noinline __u64 maple_child(__u64 entry, __u64 address)
{
    void *node = (void *)(entry & ~(__u64)MAPLE_NODE_MASK);
    struct maple_range_64 *range = node;
    struct maple_arange_64 *arange = node;
    bool has_gaps = (entry >> MAPLE_TYPE_SHIFT & MAPLE_TYPE_MASK) == MAPLE_ARANGE;
    __u64 pivots[MAPLE_RANGE_PIVOTS], child = 0;
    if (bpf_probe_read_kernel(pivots, sizeof(pivots),
                              has_gaps ? (void *)&arange->pivot : (void *)&range->pivot))
        return 0;
    __u32 index = 0, count = has_gaps ? MAPLE_ARANGE_PIVOTS : MAPLE_RANGE_PIVOTS;
    while (index < count && pivots[index] < address)
        index++;
    void **slots = has_gaps ? (void *)&arange->slot : (void *)&range->slot;
    bpf_probe_read_kernel(&child, sizeof(child), slots + index);
    return child;
}

static __always_inline struct vm_area_struct *find_area(struct mm_struct *memory, __u64 address)
{
    __u64 entry = (__u64)BPF_CORE_READ((struct mm_struct___stacks *)memory, mm_mt.ma_root);
    for (int level = 0; level < MAPLE_DEPTH_LIMIT && entry; level++) {
        bool is_leaf = (entry >> MAPLE_TYPE_SHIFT & MAPLE_TYPE_MASK) == MAPLE_LEAF;
        entry = maple_child(entry, address);
        if (is_leaf) {
            struct vm_area_struct *area = (void *)entry;
            return BPF_CORE_READ(area, vm_mm) == memory ? area : NULL;
        }
    }
    return NULL;
}

/* NULL when the map is full. */
static __always_inline const struct stack_file *find_file(const struct file_key *key,
                                                          struct file *file)
{
    const struct stack_file *known = bpf_map_lookup_elem(&files, key);
    if (known)
        return known;
    struct stack_file first = {.number = __sync_fetch_and_add(&last_file_number, 1) + 1};
    bpf_probe_read_kernel_str(
        first.name, sizeof(first.name),
        BPF_CORE_READ((struct file___stacks *)file, f_path.dentry, d_name.name));
    bpf_map_update_elem(&files, key, &first, BPF_NOEXIST);
    return bpf_map_lookup_elem(&files, key);
}

/* Fills in the executable mapping that holds `address`. 0 if none does. */
__noinline int read_mapping(struct mapping *mapping, __u64 memory, __u64 address)
{
    struct vm_area_struct *area = find_area((void *)memory, address);
    if (!mapping || !area)
        return 0;
    __u64 start = BPF_CORE_READ(area, vm_start), end = BPF_CORE_READ(area, vm_end);
    __u64 flags = BPF_CORE_READ(area, vm_flags);
    if (address < start || address >= end || !(flags & VM_EXEC))
        return 0;
    *mapping = (struct mapping){.start = start, .end = end, .state = STACK_FILE_NO_TABLE};

    struct file_key key = {0};
    struct file *file = BPF_CORE_READ(area, vm_file);
    if (file && !(flags & VM_SHARED))
        read_file_key(&key, file);
    else if (start != (__u64)BPF_CORE_READ((struct mm_struct___stacks *)memory, context.vdso))
        return 1;
    const struct stack_file *known = find_file(&key, file);
    if (known) {
        mapping->bias = start - (file ? BPF_CORE_READ(area, vm_pgoff) << PAGE_SHIFT : 0);
        mapping->file = known->number;
        mapping->state = known->state;
        mapping->root = known->root;
        mapping->depth = known->depth;
    }
    return 1;
}
