/* Loads the BPF programs over a buffer from the recorder, and attaches the tracepoints. */
#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>

#include "hits.skel.h"
#include "uprobes/keeper/features.h"
#include "uprobes/keeper/state.h"

static int obtain_buffer(struct keeper *keeper, struct error *error)
{
    bool has_tallies = keeper->options.branches || keeper->options.counts;
    uint32_t slot_count = keeper->options.slot_count;
    if (has_tallies)
        slot_count = buffer_room_for_tallies(slot_count);
    struct request request = {
        .verb = VERB_ALLOCATE,
        .allocate = {slot_count, keeper->bpf->rodata->buffer_version, keeper->features},
    };
    struct descriptors descriptors = {0};
    if (keeper_ask(keeper, &request, NULL, &descriptors, error))
        return -1;
    keeper->buffer_id = keeper->answer->id;
    if (buffer_map(&keeper->buffer, descriptors.numbers[0], slot_count, error))
        return -1;
    if (has_tallies) {
        keeper->buffer = buffer_with_tallies(keeper->buffer);
        keeper->bpf->rodata->first_tally_page = 1 + keeper->buffer.slot_count / SLOTS_PER_PAGE;
    }
    if (bpf_map__reuse_fd(keeper->bpf->maps.hit_buffer, keeper->buffer.descriptor))
        return fail_errno(error, "cannot use the hit buffer");
    return 0;
}

static void configure(struct keeper *keeper)
{
    struct hits_bpf *bpf = keeper->bpf;
    bpf->rodata->pooled = keeper->options.pooled;
    bpf->rodata->follow_children = keeper->options.follow_children;
    bpf->bss->entries_left = keeper->options.entry_limit;
    if (!keeper->options.entry_limit)
        bpf_map__set_max_entries(bpf->maps.entries, getpagesize());
    if (!(keeper->features & FEATURE_PERF_UPROBES))
        bpf_map__set_max_entries(bpf->maps.perf_slots, 1);
    bpf_program__set_expected_attach_type(bpf->progs.on_link_trap, ATTACH_UPROBE_MULTI);
    bpf_program__set_autoload(bpf->progs.on_link_trap, keeper->features & FEATURE_UPROBE_MULTI);
    bpf_program__set_autoload(bpf->progs.on_perf_trap, keeper->features & FEATURE_PERF_UPROBES);
    bpf_program__set_autoload(bpf->progs.list_threads, !keeper->options.launched);
}

static int load(struct keeper *keeper, struct error *error)
{
    struct hits_bpf *bpf = keeper->bpf;
    LIBBPF_OPTS(bpf_test_run_opts, run);
    if (!hits_bpf__load(bpf) &&
        !bpf_prog_test_run_opts(bpf_program__fd(bpf->progs.learn_namespace), &run) &&
        !hits_bpf__attach(bpf))
        return 0;
    if (errno == EPERM)
        return fail(error, ERROR_NOT_PERMITTED,
                    "not permitted to load BPF programs; run covtrace with sudo");
    return fail(error, ERROR_KERNEL_TOO_OLD,
                "the kernel refuses covtrace's BPF programs: %m; they need Linux 5.15 or later "
                "with BTF, and covtrace doctor tells more");
}

static int share_with_recorder(struct keeper *keeper, struct error *error)
{
    struct hits_bpf *bpf = keeper->bpf;
    const struct bpf_map *maps[START_DESCRIPTOR_COUNT] = {
        [START_ENTRIES] = bpf->maps.entries,
        [START_FOLLOWER] =
            keeper->features & FEATURE_UPROBE_MULTI ? bpf->maps.after_link : bpf->maps.after_perf,
        [START_TRAP_CONTEXTS] = bpf->maps.trap_contexts,
        [START_MEMBERS] = bpf->maps.members,
    };
    SCOPED(descriptors_close) struct descriptors descriptors = {0};
    for (size_t index = 0; index < COUNT_OF(maps); index++)
        descriptors.numbers[descriptors.count++] = fcntl(bpf_map__fd(maps[index]), F_DUPFD, 0);
    struct request request = {.verb = VERB_START};
    return keeper_ask(keeper, &request, NULL, &descriptors, error);
}

/* Other links would reach the containers that share an image with a pool's, or miss its own. */
static int keep_to_process_links(struct keeper *keeper, struct error *error)
{
    keeper->features &= ~(FEATURE_FILE_LINKS | FEATURE_PERF_UPROBES);
    if ((keeper->features & FEATURE_UPROBE_MULTI) && (keeper->features & FEATURE_PROCESS_FILTER))
        return 0;
    return fail(error, ERROR_KERNEL_TOO_OLD,
                "recording replicas together needs CAP_PERFMON, and uprobe_multi links that follow "
                "all threads of a process, as in Linux 6.10; covtrace doctor tells more");
}

int programs_load(struct keeper *keeper, struct error *error)
{
    libbpf_set_print(NULL);
    keeper->bpf = hits_bpf__open();
    if (!keeper->bpf)
        return fail_errno(error, "cannot open the BPF programs");
    keeper->features = features_detect() & ~keeper->options.avoid;
    if (obtain_buffer(keeper, error))
        return -1;
    if (keeper->options.pooled && keep_to_process_links(keeper, error))
        return -1;
    if (!(keeper->features & (FEATURE_UPROBE_MULTI | FEATURE_PERF_UPROBES)))
        return fail(error, ERROR_KERNEL_TOO_OLD,
                    "no way to attach uprobes: uprobe_multi needs Linux 6.6 and CAP_PERFMON, and "
                    "perf events need CAP_SYS_ADMIN; covtrace doctor tells more");
    configure(keeper);
    if (load(keeper, error))
        return -1;
    keeper->notices =
        ring_buffer__new(bpf_map__fd(keeper->bpf->maps.notices), family_on_notice, keeper, NULL);
    if (!keeper->notices)
        return fail_errno(error, "cannot map the ring of notices");
    return share_with_recorder(keeper, error);
}

void programs_detach(struct keeper *keeper)
{
    if (keeper->bpf)
        hits_bpf__detach(keeper->bpf);
}

int programs_set_member(struct keeper *keeper, pid_t pid, uint32_t flags, uint64_t condition)
{
    return bpf_map_update_elem(bpf_map__fd(keeper->bpf->maps.members), &pid, &flags, condition);
}

/* Whether the process is a member without that flag. */
static bool is_member_but(struct keeper *keeper, pid_t pid, enum member_flags flag)
{
    uint32_t flags;
    return bpf_map_lookup_elem(bpf_map__fd(keeper->bpf->maps.members), &pid, &flags) == 0 &&
           !(flags & flag);
}

bool programs_is_followed(struct keeper *keeper, pid_t pid)
{
    return is_member_but(keeper, pid, MEMBER_IGNORED);
}

bool programs_is_dying(struct keeper *keeper, pid_t pid)
{
    return !is_member_but(keeper, pid, MEMBER_DYING);
}
