/*
 * Walks a thread's user stack, one frame for each turn of bpf_loop(). The state lives in a map
 * value, whose content the verifier does not follow, so it checks one turn and not 512.
 */
#pragma once

#include "bpf/stacks_mappings.bpf.h"
#include "maps/stubs.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15ull

enum {
    WORD = 8,
    RECENT_MAPPINGS = 4, /* a power of two */
    WALKS_PER_CPU = 4,   /* a uprobe program can be preempted in the middle of its walk */
    KNOWN_ROW_BITS = 9,
    WINDOW_WORDS = 64, /* a power of two, so that an aligned window lies within one page */
    SAVED_REGISTER_COUNT = 21,
    UCONTEXT_REGISTERS_OFFSET = 40,
    LOST_VALUE = 1, /* fails as an address, and differs from the 0 that ends a chain of frames */
    PLT_ENTRY_MASK = 15,
    CALL_OPCODE = 0xe8,
    NEAR_ENTRY = 1024,
    PLACE_COUNT_BITS = 27,
    NEXT_FRAME = STACK_END_COUNT, /* a step returns this or an enum stack_end */
};

/* Stays true for ever: a file's number is not used again, and its table does not change. */
struct known_row {
    __u64 frame;
    struct unwind_row row;
};

struct walk {
    __u64 busy;
    __u64 memory; /* the struct mm_struct */
    __u64 registers[UNWIND_REGISTER_COUNT];
    __u64 saved[SAVED_REGISTER_COUNT];
    __u32 interrupted; /* this frame is not at a call, and all its registers are known */
    __u32 mapping_count;
    struct mapping mappings[RECENT_MAPPINGS];
    __u64 window_start;
    __u64 window[WINDOW_WORDS]; /* a part of the stack: one read serves several frames */
    struct unwind_row row;
    struct stack_record record;
    __u64 frames[STACK_FRAME_LIMIT];
    struct known_row known_rows[1 << KNOWN_ROW_BITS];
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, WALKS_PER_CPU);
    __type(key, __u32);
    __type(value, struct walk);
} walks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, STACK_NODE_LIMIT);
    __type(key, struct stack_node_key);
    __type(value, struct stack_node);
} nodes SEC(".maps");

/* Copies the last row that starts at or before `offset`. */
__noinline int search_node(struct unwind_row *row, __u32 file, __u32 index, __u32 offset)
{
    struct stack_node_key key = {file, index};
    const struct stack_node *node = bpf_map_lookup_elem(&nodes, &key);
    if (!row || !node)
        return 0;
    /* A sign bit in place of a branch leaves the verifier one path, and the CPU no guess. */
    __u64 found = 0;
    for (__u64 width = STACK_NODE_ROWS / 2; width; width /= 2) {
        __u64 is_after = (__u64)offset - node->rows[found + width].start;
        barrier_var(is_after);
        is_after >>= 63;
        barrier_var(is_after);
        found += (is_after ^ 1) * width;
    }
    *row = node->rows[found];
    return 1;
}

static __always_inline void find_row(struct walk *walk, const struct mapping *mapping, __u32 offset)
{
    __u64 frame = stack_frame_make(mapping->file, offset);
    struct known_row *known = &walk->known_rows[frame * GOLDEN_RATIO >> (64 - KNOWN_ROW_BITS)];
    if (known->frame == frame) {
        walk->row = known->row;
        return;
    }
    walk->row.offset = mapping->root;
    for (__u32 level = 1; level <= STACK_TABLE_DEPTH; level++) {
        if (!search_node(&walk->row, mapping->file, walk->row.offset, offset))
            break;
        if (level == mapping->depth) {
            *known = (struct known_row){frame, walk->row};
            return;
        }
    }
    walk->row = (struct unwind_row){.rule = UNWIND_UNSUPPORTED};
}

static __always_inline const struct mapping *find_mapping(struct walk *walk, __u64 address)
{
    for (__u32 index = 0; index < RECENT_MAPPINGS; index++)
        if (address >= walk->mappings[index].start && address < walk->mappings[index].end)
            return &walk->mappings[index];
    struct mapping *mapping = &walk->mappings[walk->mapping_count++ % RECENT_MAPPINGS];
    return read_mapping(mapping, walk->memory, address) ? mapping : NULL;
}

/* Narrows a search of an arena's places by half. Returns the index of the first that is left. */
__noinline __u32 halve_places(__u64 arena, __u32 first, __u32 middle, __u32 count, __u32 at)
{
    __u32 start = 0;
    const struct arena_place *places = (void *)(arena + sizeof(struct arena_header));
    bpf_probe_read_user(&start, sizeof(start), &places[middle].at);
    return middle < count && start <= at ? middle : first;
}

/* A thread in a counting stub is taken to be at the instruction that the stub stands for. */
__noinline int leave_stub(struct walk *walk, __u64 arena)
{
    struct arena_header header;
    struct arena_place place;
    if (!walk || bpf_probe_read_user(&header, sizeof(header), (void *)arena) ||
        header.magic != ARENA_MAGIC)
        return 0;
    __u32 at = walk->registers[UNWIND_IP] - arena, index = 0;
    for (__u32 width = 1U << PLACE_COUNT_BITS; width; width /= 2)
        if (width < header.place_count)
            index = halve_places(arena, index, index + width, header.place_count, at);
    if (bpf_probe_read_user(&place, sizeof(place),
                            (struct arena_place *)(arena + sizeof(header)) + index))
        return 0;
    walk->registers[UNWIND_IP] = header.bias + (__s32)place.original + (at - place.at);
    walk->registers[UNWIND_SP] += place.pushed;
    return 1;
}

/* Records the current frame, and leaves its row in the walk. */
__noinline int enter_frame(struct walk *walk)
{
    if (!walk)
        return STACK_UNREADABLE;
    __u64 address = walk->registers[UNWIND_IP] - !walk->interrupted;
    const struct mapping *mapping = find_mapping(walk, address);
    if (mapping && !mapping->file && walk->interrupted && leave_stub(walk, mapping->start)) {
        address = walk->registers[UNWIND_IP];
        mapping = find_mapping(walk, address);
    }
    __u64 count = walk->record.frame_count;
    if (!mapping)
        return STACK_NO_INFORMATION;
    if (count >= STACK_FRAME_LIMIT)
        return STACK_TOO_DEEP;
    __u32 offset = address - mapping->bias;
    walk->frames[count] = mapping->file ? stack_frame_make(mapping->file, offset) : address;
    walk->record.frame_count++;
    if (mapping->state == STACK_FILE_WANTED)
        return STACK_TABLE_PENDING;
    if (mapping->state == STACK_FILE_READY)
        find_row(walk, mapping, offset);
    else
        walk->row = (struct unwind_row){.rule = UNWIND_NO_INFORMATION};
    /* A signal handler returns to the start of a function, and not to the end of a call. */
    if (walk->row.rule == UNWIND_SIGNAL && !walk->interrupted)
        walk->frames[count]++;
    return NEXT_FRAME;
}

/* `other` is NULL for the current thread. Only a program that may sleep can read another. */
static __always_inline long read_user(void *to, __u32 size, __u64 address,
                                      struct task_struct *other)
{
    return other ? bpf_copy_from_user_task(to, size, (void *)address, other, 0)
                 : bpf_probe_read_user(to, size, (void *)address);
}

static __always_inline __u64 read_word(struct walk *walk, __u64 address, struct task_struct *other)
{
    __u64 start = address & -sizeof(walk->window);
    if (start != walk->window_start)
        walk->window_start =
            read_user(walk->window, sizeof(walk->window), start, other) ? LOST_VALUE : start;
    return start != walk->window_start || address % WORD
               ? LOST_VALUE
               : walk->window[address / WORD % WINDOW_WORDS];
}

/* `places` has the index of each DWARF register in a struct pt_regs, or in a ucontext_t. */
static __always_inline void load_registers(struct walk *walk,
                                           const __u8 places[UNWIND_REGISTER_COUNT])
{
#pragma unroll
    for (int number = 0; number < UNWIND_REGISTER_COUNT; number++)
        walk->registers[number] = walk->saved[places[number]];
    walk->interrupted = true;
}

static __always_inline __u64 base_register(const struct walk *walk)
{
    __u64 number = walk->row.base;
    bool is_known =
        walk->interrupted || (1 << UNWIND_SP | 1 << UNWIND_BP | 1 << UNWIND_BX) >> number & 1;
    barrier_var(number);
    return is_known && number < UNWIND_IP ? walk->registers[number] : LOST_VALUE;
}

static __always_inline void restore(struct walk *walk, int number, __s8 slot, __u64 cfa,
                                    struct task_struct *other)
{
    if (slot == UNWIND_SLOT_LOST)
        walk->registers[number] = LOST_VALUE;
    else if (slot == UNWIND_SLOT_AT_BP)
        walk->registers[number] = read_word(walk, walk->registers[UNWIND_BP], other);
    else if (slot != UNWIND_SLOT_UNCHANGED)
        walk->registers[number] = read_word(walk, cfa + slot * WORD, other);
}

static __always_inline int return_to(struct walk *walk, __u64 cfa, struct task_struct *other)
{
    __u64 caller = walk->row.rule == UNWIND_RETURN_IN_REGISTER ? base_register(walk)
                                                               : read_word(walk, cfa - WORD, other);
    restore(walk, UNWIND_BX, walk->row.bx_slot, cfa, other);
    restore(walk, UNWIND_BP, walk->row.bp_slot, cfa, other);
    walk->registers[UNWIND_SP] = cfa;
    walk->registers[UNWIND_IP] = caller;
    walk->interrupted = false;
    return caller == LOST_VALUE ? STACK_UNREADABLE : NEXT_FRAME;
}

static __always_inline int leave_signal_frame(struct walk *walk, struct task_struct *other)
{
    if (read_user(walk->saved, UNWIND_REGISTER_COUNT * WORD,
                  walk->registers[UNWIND_SP] + UCONTEXT_REGISTERS_OFFSET, other))
        return STACK_UNREADABLE;
    load_registers(walk, (const __u8[]){13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16});
    return NEXT_FRAME;
}

/* Whether the top of the stack is the return address of a direct call to just before here. */
static __always_inline bool was_just_called(struct walk *walk, struct task_struct *other)
{
    struct __attribute__((packed)) {
        __u8 opcode;
        __s32 distance;
    } call;
    __u64 caller = read_word(walk, walk->registers[UNWIND_SP], other);
    return read_user(&call, sizeof(call), caller - sizeof(call), other) == 0 &&
           call.opcode == CALL_OPCODE &&
           walk->registers[UNWIND_IP] - (caller + call.distance) < NEAR_ENTRY;
}

/* The loader's first function has no unwind information. It runs where the stack begins. */
static __always_inline bool is_at_start_of_stack(const struct walk *walk)
{
    struct mm_struct___stacks *memory = (void *)walk->memory;
    __u64 start = BPF_CORE_READ(memory, start_stack);
    return walk->registers[UNWIND_SP] + 2 * WORD - start <= 4 * WORD;
}

/* Rewrites the row of a frame that has only its frame pointer to go by, or ends the walk. */
static __always_inline int follow_frame_pointer(struct walk *walk, struct task_struct *other)
{
    __u64 sp = walk->registers[UNWIND_SP], bp = walk->registers[UNWIND_BP];
    __s32 size = walk->row.offset;
    bool is_go = walk->row.rule == UNWIND_GO;
    /* Around a call of duffzero or duffcopy, Go lends the callee a frame below its own. */
    if (is_go && walk->interrupted && bp == sp - 2 * WORD)
        bp = walk->registers[UNWIND_BP] = read_word(walk, bp, other);
    if (walk->interrupted && (size ? bp != sp + size - 2 * WORD : was_just_called(walk, other))) {
        walk->row = (struct unwind_row){.base = UNWIND_SP, .offset = size ?: WORD};
        return NEXT_FRAME;
    }
    if (is_go ? bp == 0 : is_at_start_of_stack(walk))
        return STACK_WHOLE;
    if (bp % WORD || (!is_go && bp < sp))
        return STACK_NO_INFORMATION;
    walk->row = (struct unwind_row){
        .base = UNWIND_BP, .offset = 2 * WORD, .bp_slot = -2, .bx_slot = UNWIND_SLOT_LOST};
    return NEXT_FRAME;
}

static __always_inline int leave_frame(struct walk *walk, struct task_struct *other)
{
    __u8 rule = walk->row.rule;
    if (rule == UNWIND_OUTERMOST)
        return STACK_WHOLE;
    if (rule == UNWIND_UNSUPPORTED)
        return STACK_NO_INFORMATION;
    if (rule == UNWIND_SIGNAL)
        return leave_signal_frame(walk, other);
    if (rule == UNWIND_NO_INFORMATION || rule == UNWIND_GO) {
        int end = follow_frame_pointer(walk, other);
        if (end != NEXT_FRAME)
            return end;
    }
    __u64 sp = walk->registers[UNWIND_SP], cfa = base_register(walk) + walk->row.offset;
    if (rule == UNWIND_INDIRECT || rule == UNWIND_INDIRECT_PLUS_8)
        cfa = read_word(walk, cfa, other) + (rule == UNWIND_INDIRECT ? 0 : WORD);
    else if (rule == UNWIND_RETURN_IN_REGISTER)
        cfa = sp + walk->row.offset;
    else if (rule == UNWIND_PLT)
        cfa = sp +
              ((walk->registers[UNWIND_IP] & PLT_ENTRY_MASK) >= (__u64)walk->row.offset ? 2 : 1) *
                  WORD;
    return return_to(walk, cfa, other);
}

struct turn {
    struct walk *walk;
    struct task_struct *other;
};

static __always_inline long step(struct walk *walk, struct task_struct *other)
{
    int end = enter_frame(walk);
    if (end == NEXT_FRAME)
        end = leave_frame(walk, other);
    walk->record.end = end;
    return end != NEXT_FRAME;
}

static long step_current(__u32 index __attribute__((unused)), const struct turn *turn)
{
    return step(turn->walk, NULL);
}

static long step_other(__u32 index __attribute__((unused)), const struct turn *turn)
{
    return step(turn->walk, turn->other);
}

/* NULL when every walk of this CPU is in use. The caller clears `busy`. */
static __always_inline struct walk *claim_walk(void)
{
    for (__u32 index = 0; index < WALKS_PER_CPU; index++) {
        __u32 key = index;
        struct walk *walk = bpf_map_lookup_elem(&walks, &key);
        if (walk && !__sync_lock_test_and_set(&walk->busy, 1))
            return walk;
    }
    return NULL;
}

/* A thread has no user stack late in its exit, in the middle of an exec, or if it serves io_uring.
 */
static __always_inline bool lacks_user_stack(const struct walk *walk, struct task_struct *task)
{
    struct task_struct___stacks *thread = (void *)task;
    return !walk->memory || !walk->registers[UNWIND_IP] ||
           BPF_CORE_READ_BITFIELD_PROBED(thread, in_execve);
}

/* Appends the user frames of `task` to those that the walk's record holds, and sets its end. */
static __always_inline void walk_stack(struct walk *walk, struct task_struct *task, bool is_current)
{
    __u16 kernel_frame_count = walk->record.frame_count;
    walk->memory = (__u64)BPF_CORE_READ(task, mm);
    walk->window_start = LOST_VALUE;
    __builtin_memset(walk->mappings, 0, sizeof(walk->mappings));
    bpf_probe_read_kernel(walk->saved, sizeof(walk->saved), (void *)bpf_task_pt_regs(task));
    load_registers(walk, (const __u8[]){10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16});
    struct turn turn = {walk, task};
    bpf_loop(STACK_FRAME_LIMIT + 1, is_current ? step_current : step_other, &turn, 0);
    if (walk->record.frame_count > kernel_frame_count || !lacks_user_stack(walk, task))
        return;
    walk->record.end = STACK_WHOLE;
    if (!kernel_frame_count) {
        walk->frames[0] = STACK_FRAME_KERNEL;
        walk->record.frame_count = 1;
    }
}
