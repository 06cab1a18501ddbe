/* Counts a trap, and the way that the branch at its site is about to go. */
#pragma once

#include "bpf/notices.bpf.h"
#include "maps/tallies.h"

enum {
    FLAG_CARRY = 0,
    FLAG_PARITY = 2,
    FLAG_ZERO = 6,
    FLAG_SIGN = 7,
    FLAG_OVERFLOW = 11,
    OUTCOME_BITS = 8,
};

const volatile __u32 first_tally_page; /* 0 without tallies */

static __always_inline struct slot_tally *tally_at(__u32 index)
{
    __u32 page = first_tally_page + index / TALLIES_PER_PAGE;
    struct slot_tally *tallies = bpf_map_lookup_elem(&hit_buffer, &page);
    return tallies ? tallies + index % TALLIES_PER_PAGE : NULL;
}

/* The eight conditions are numbered by the code's upper bits, and its lowest one negates. */
static __always_inline __s32 condition_holds(__u64 flags, __u8 code)
{
    __u32 carry = flags >> FLAG_CARRY & 1, zero = flags >> FLAG_ZERO & 1;
    __u32 sign = flags >> FLAG_SIGN & 1, overflow = flags >> FLAG_OVERFLOW & 1;
    __u32 less = sign ^ overflow, parity = flags >> FLAG_PARITY & 1;
    __u32 all = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 |
                less << 6 | (less | zero) << 7;
    return (__s32)((all >> (code >> 1 & 7) ^ code) & 1);
}

/* Each digit is the place in struct pt_regs of one register, from the highest number down. */
static __always_inline __u64 read_register(struct pt_regs *registers, __u8 number)
{
    __u64 place = 0x01236789ed4f5cbaULL >> (number & 15) * 4 & 15, value = 0;
    place = (number & 15) == 4 ? 19 : place; /* the stack pointer's */
    bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)registers + place);
    return value;
}

static __always_inline __s32 select_key(struct pt_regs *registers, struct selector selector)
{
    if (selector.kind == SELECT_CONDITION)
        return condition_holds(registers->flags, selector.detail);
    __u64 value = read_register(registers, selector.detail);
    if (selector.kind == SELECT_SUM)
        value += read_register(registers, selector.detail >> 4);
    return (__s32)(selector.kind == SELECT_INDEX ? value : value - registers->ip);
}

/* Returns 1 if the outcome is there, and had not been seen. */
__noinline int count_outcome(__u32 first, __u32 count, __s32 key)
{
    for (int step = 0; step < OUTCOME_BITS && count; step++) {
        struct slot_tally *middle = tally_at(first + count / 2);
        if (!middle)
            return 0;
        if (middle->key == key)
            return __sync_fetch_and_add(&middle->count, 1) == 0;
        first += middle->key < key ? count / 2 + 1 : 0;
        count = middle->key < key ? (count - 1) / 2 : count / 2;
    }
    return 0;
}

/* Whose trap the last link on this CPU has left to another to count. */
struct debt {
    __u64 thread;
    __u32 slot, is_file_link;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct debt);
} debts SEC(".maps");

/* The newer kind of link runs first. If the duty passes to it between the two, the older counts. */
static __always_inline bool is_on_duty(const struct slot_tally *tally, __u32 index,
                                       bool is_file_link)
{
    __u32 zero = 0;
    struct debt *debt = bpf_map_lookup_elem(&debts, &zero);
    __u64 thread = bpf_get_current_pid_tgid();
    if (!debt)
        return true;
    bool is_owed =
        debt->thread == thread && debt->slot == index && debt->is_file_link != is_file_link;
    bool counts = is_owed || is_file_link == !!(tally->flags & TALLY_BY_FILE_LINK);
    *debt = (struct debt){counts ? 0 : thread, index, is_file_link};
    return counts;
}

/* Why the keeper should have a look at the site. */
enum tally_news {
    TALLY_NO_NEWS,
    TALLY_NEW_OUTCOME,
    TALLY_IS_DUE,
};

static __always_inline enum tally_news tally_trap(struct pt_regs *registers, __u32 index,
                                                  bool is_file_link)
{
    struct slot_tally *tally = first_tally_page ? tally_at(index) : NULL;
    if (!tally || !is_on_duty(tally, index, is_file_link))
        return TALLY_NO_NEWS;
    bool is_due = (__sync_fetch_and_add(&tally->count, 1) + 1) % TALLY_STRIDE == 0;
    bool is_new = tally->outcome_count && count_outcome(tally->first_outcome, tally->outcome_count,
                                                        select_key(registers, tally->selector));
    if (is_due)
        return TALLY_IS_DUE;
    return is_new ? TALLY_NEW_OUTCOME : TALLY_NO_NEWS;
}
