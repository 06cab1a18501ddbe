/* Reads the key of an open file. */
#pragma once

#include "maps/file_key.h"
#include "vmlinux/kernel.h"

static __always_inline __u64 modification_nanoseconds(void *inode)
{
    if (bpf_core_field_exists(((struct inode___third *)inode)->i_mtime_nsec))
        return BPF_CORE_READ((struct inode___third *)inode, i_mtime_nsec);
    if (bpf_core_field_exists(((struct inode___second *)inode)->__i_mtime))
        return BPF_CORE_READ((struct inode___second *)inode, __i_mtime.tv_nsec);
    return BPF_CORE_READ((struct inode___first *)inode, i_mtime.tv_nsec);
}

static __always_inline void read_file_key(struct file_key *key, struct file *file)
{
    struct inode *inode = BPF_CORE_READ(file, f_inode);
    key->inode = BPF_CORE_READ(inode, i_ino);
    key->size = BPF_CORE_READ(inode, i_size);
    key->device = BPF_CORE_READ(inode, i_sb, s_dev);
    key->generation = BPF_CORE_READ(inode, i_generation);
    key->modified = modification_nanoseconds(inode);
}
