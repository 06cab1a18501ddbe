/* What a probe does when it traps: it sets its flag, and asks to be retired. */
#include "bpf/family.bpf.h"
#include "bpf/tallies.bpf.h"

/* Two links on one site run within this time of each other. */
#define SAME_TRAP_NS 20000
#define RETIRE_RING_SIZE (1 << 19)
/* Waking the retire thread costs the target as much as this many traps. */
#define NEEDLESS_TRAP_LIMIT 8

char LICENSE[] SEC("license") = "GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, RETIRE_RING_SIZE);
} retires SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} entries SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, 1 << 16);
    __type(key, __u64);
    __type(value, __u32);
} perf_slots SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct trap_context);
} trap_contexts SEC(".maps");

/* A program array serves one attach type, so each of the two programs below has its own. */
struct follower {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} after_link SEC(".maps"), after_perf SEC(".maps");

const volatile __u32 buffer_version = HIT_BUFFER_VERSION;
__s64 entries_left;  /* in this second; the keeper refills it */
__u32 retirer_dozes; /* it will look at its ring within milliseconds, woken or not */
__u32 needless_traps;

static __always_inline struct slot *slot_at(__u32 index)
{
    __u32 page = 1 + index / SLOTS_PER_PAGE;
    struct slot *slots = bpf_map_lookup_elem(&hit_buffer, &page);
    return slots ? slots + index % SLOTS_PER_PAGE : NULL;
}

/* Most blocks do not run again soon, so their requests gather until some of them do. */
static __always_inline void ask_to_retire(struct pt_regs *registers, struct slot *slot, __u32 index,
                                          bool stranger, bool is_urgent)
{
    bool has_room = bpf_ringbuf_query(&retires, BPF_RB_AVAIL_DATA) < RETIRE_RING_SIZE / 4;
    if (slot->pending) {
        __u32 bell = 0;
        if (has_room && (is_urgent || ++needless_traps % NEEDLESS_TRAP_LIMIT == 0))
            bpf_ringbuf_output(&retires, &bell, sizeof(bell), BPF_RB_FORCE_WAKEUP);
        return;
    }
    struct task_struct *task = (void *)bpf_get_current_task();
    __u32 parent = local_process_id(BPF_CORE_READ(task, real_parent));
    struct retire_request request = {
        .address = registers->ip,
        .slot = index,
        .thread = local_thread_id(task),
        .stranger = stranger,
        .parent = bpf_map_lookup_elem(&members, &parent) ? parent : 0,
    };
    slot->pending = 1;
    bool can_wait = retirer_dozes && has_room && !is_urgent;
    if (bpf_ringbuf_output(&retires, &request, sizeof(request),
                           can_wait ? BPF_RB_NO_WAKEUP : BPF_RB_FORCE_WAKEUP)) {
        slot->pending = 0;
        COUNT(dropped_retires);
    }
}

/* Past the limit a function still gets its first entry of the second: hot ones hide no cold one. */
static __always_inline bool report_entry(struct slot *slot, __u32 pid,
                                         const struct trap_context *trap)
{
    if (slot->role == ROLE_ENTRY_PAUSED ||
        (__sync_fetch_and_add(&entries_left, -1) <= 0 && slot->role == ROLE_ENTRY_SEEN)) {
        if (slot->role != ROLE_ENTRY_PAUSED)
            COUNT(paused_entries);
        slot->role = ROLE_ENTRY_PAUSED;
        COUNT(skipped_entries);
        return false;
    }
    slot->role = ROLE_ENTRY_SEEN;
    struct entry_event event = {
        .time = trap->time,
        .slot = trap->slot,
        .pid = pid,
        .thread = local_thread_id((void *)bpf_get_current_task()),
    };
    bpf_get_current_comm(event.name, sizeof(event.name));
    if (bpf_ringbuf_output(&entries, &event, sizeof(event), 0) == 0)
        return true;
    COUNT(dropped_entries);
    return false;
}

/* The keeper sets the slot's flag, once the span that it belongs to has begun. */
static __always_inline bool begin_test(struct trap_context *trap)
{
    struct notice notice = {.detail = trap->slot};
    bool held = begin_notice(&notice, NOTICE_TEST) && hold(&notice, false);
    trap->time = bpf_ktime_get_ns();
    return held;
}

static __always_inline int on_trap(struct pt_regs *registers, __u32 index, __u32 link,
                                   void *follower)
{
    __u32 zero = 0;
    struct slot *slot = slot_at(index);
    struct trap_context *trap = bpf_map_lookup_elem(&trap_contexts, &zero);
    if (!slot || !trap)
        return 0;
    COUNT(traps);

    __u32 pid = local_process_id((void *)bpf_get_current_task());
    const __u32 *flags = bpf_map_lookup_elem(&members, &pid);
    if (!flags || (*flags & MEMBER_IGNORED)) {
        if (!flags || !(*flags & MEMBER_SHARES_MEMORY))
            ask_to_retire(registers, slot, index, true, !slot->pending);
        return 0;
    }
    if (slot->role == ROLE_PLAIN && slot->hit) {
        ask_to_retire(registers, slot, index, false, false);
        return 0;
    }

    __u64 now = bpf_ktime_get_ns(), thread = bpf_get_current_pid_tgid();
    bool is_repeat = slot->role != ROLE_PLAIN && trap->slot == index && trap->link != link &&
                     trap->thread == thread && now - trap->time < SAME_TRAP_NS;
    enum tally_news news = is_repeat && follower == &after_perf
                               ? TALLY_NO_NEWS
                               : tally_trap(registers, index, link & LINK_OF_FILE);
    if (news && slot->role == ROLE_TALLIED)
        ask_to_retire(registers, slot, index, false, news == TALLY_IS_DUE);
    if (is_repeat)
        return 0;
    *trap = (struct trap_context){
        .time = now, .slot = index, .link = link, .first_hit = !slot->hit, .thread = thread};
    if (slot->role == ROLE_TEST && begin_test(trap))
        return 0;
    /* Another thread may have come between, and taken the context over. */
    if (!slot->hit) {
        slot->hit = 1;
        COUNT(first_hits);
    }
    if (slot->role >= ROLE_ENTRY)
        trap->entry = report_entry(slot, pid, trap);
    if (slot->role == ROLE_PLAIN || slot->role == ROLE_ENTRY_PAUSED)
        ask_to_retire(registers, slot, index, false, false);
    if (trap->first_hit || trap->entry)
        bpf_tail_call(registers, follower, 0);
    return 0;
}

SEC("uprobe")
int on_link_trap(struct pt_regs *registers)
{
    __u64 cookie = bpf_get_attach_cookie(registers);
    return on_trap(registers, cookie, cookie >> COOKIE_LINK_SHIFT, &after_link);
}

/* All probes of a perf event have one cookie, and differ in their offset in the page. */
SEC("uprobe")
int on_perf_trap(struct pt_regs *registers)
{
    __u64 key = bpf_get_attach_cookie(registers) | (registers->ip & PAGE_OFFSET_MASK);
    const __u32 *index = bpf_map_lookup_elem(&perf_slots, &key);
    return index ? on_trap(registers, *index, key >> COOKIE_LINK_SHIFT, &after_perf) : 0;
}
