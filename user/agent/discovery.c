/*
 * Finds the processes of the chosen containers.
 *
 * The kernel reports each process that is born into a container. Its runtime then takes tens of
 * milliseconds to set it up, in which the agent learns whose it is and stops it ahead of its exec.
 * Scans of /proc find those that were running before, or that came before their pod.
 */
#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/search.h"
#include "maps/births.h"
#include "newcomers.skel.h"
#include "user/agent/state.h"

#define SCAN_INTERVAL (60 * SECOND)
#define SCAN_DELAY (200 * MILLISECOND) /* lets the news of one event gather */
#define NEWCOMER_PATIENCE (60 * SECOND)
#define EXEC_INTERVAL (200 * MILLISECOND) /* between looks at one that is a target already */

enum {
    SCAN_SLICE = 16,
    NEWCOMER_LIMIT = 1024,
    /* A newcomer is looked at again after this share of its age. */
    AGE_SHARE = 32,
};

struct newcomer {
    pid_t pid;
    int64_t born, next; /* when to look at it again; 0 at first */
    bool is_in_pod, is_target;
};

struct discovery {
    struct newcomers_bpf *bpf;
    struct ring_buffer *births;
    struct placement own;
    struct newcomer *newcomers;
    pid_t *unscanned;
    struct sighting *roots; /* that the scan has found so far */
    int64_t next_scan;
};

enum verdict {
    VERDICT_UNKNOWN,
    VERDICT_NAMELESS, /* its pod has chosen containers, and only its mounts can tell which it is */
    VERDICT_LEFT_OUT,
    VERDICT_CHOSEN,
};

static enum verdict judge(struct agent *agent, struct placement *placement)
{
    LOCK_AGENT(agent);
    bool is_sidecar = agent->options->sidecar.containers;
    const struct pod *pod = is_sidecar ? agent->pods : pods_find(agent, placement->pod);
    if (!pod || (!is_sidecar && !*placement->id && !*placement->container))
        return VERDICT_UNKNOWN;
    if (!pod->containers || (*placement->id && !strcmp(placement->id, agent->discovery->own.id)))
        return VERDICT_LEFT_OUT;
    const struct container *chosen = pods_find_container(pod, placement->container);
    array_each(container, pod->containers)
        if (*placement->id && strcmp(container->id, placement->id) == 0)
            chosen = container;
    if (!chosen)
        return *placement->container ? VERDICT_LEFT_OUT : VERDICT_NAMELESS;
    snprintf(placement->pod, sizeof(placement->pod), "%s", pod->uid);
    snprintf(placement->container, sizeof(placement->container), "%s", chosen->name);
    return VERDICT_CHOSEN;
}

/* A command that is run in a container is born among its mounts, and enters its cgroup later. */
static enum verdict locate(struct agent *agent, struct placement *placement, pid_t pid,
                           bool is_newborn)
{
    placement_read_cgroups(placement, pid);
    enum verdict verdict =
        is_newborn && !*placement->pod ? VERDICT_NAMELESS : judge(agent, placement);
    if (verdict != VERDICT_NAMELESS)
        return verdict;
    placement_read_mounts(placement, pid);
    return judge(agent, placement);
}

/* The others are followed as its descendants. */
static bool is_root(struct agent *agent, const struct sighting *sighting)
{
    struct placement parent;
    return locate(agent, &parent, sighting->status.parent, false) != VERDICT_CHOSEN ||
           strcmp(parent.pod, sighting->placement.pod) != 0 ||
           strcmp(parent.container, sighting->placement.container) != 0;
}

static bool is_expected(const struct discovery *discovery, pid_t pid)
{
    array_each(newcomer, discovery->newcomers)
        if (newcomer->pid == pid)
            return true;
    return false;
}

static void admit_miss(struct agent *agent, int64_t born)
{
    LOCK_AGENT(agent);
    journal_add(&agent->journal, NULL, "a process ended before the agent could tell whose it was",
                clock_wall() - (clock_now() - born), NEVER);
}

static void expect(struct agent *agent, pid_t pid, int64_t born)
{
    struct discovery *discovery = agent->discovery;
    if (arrlenu(discovery->newcomers) == NEWCOMER_LIMIT)
        admit_miss(agent, born);
    else if (!is_expected(discovery, pid))
        arrput(discovery->newcomers, ((struct newcomer){.pid = pid, .born = born}));
}

static int on_birth(void *agent, void *record, size_t size)
{
    (void)size;
    const struct birth *birth = record;
    expect(agent, (pid_t)birth->pid, (int64_t)birth->time);
    return 0;
}

/* These two return false while the newcomer needs another look. */
static bool await_exec(struct agent *agent, const struct newcomer *newcomer)
{
    struct process_status status;
    if (process_read_status(newcomer->pid, &status) == 0 && !status.has_executed)
        return false;
    LOCK_AGENT(agent);
    targets_on_exec(agent, newcomer->pid);
    return true;
}

static bool settle(struct agent *agent, struct newcomer *newcomer)
{
    struct sighting sighting = {.pid = newcomer->pid};
    bool is_first_look = !newcomer->next;
    bool exists = process_read_status(newcomer->pid, &sighting.status) == 0;
    enum verdict verdict =
        exists ? locate(agent, &sighting.placement, newcomer->pid, is_first_look) : VERDICT_UNKNOWN;
    if (verdict == VERDICT_LEFT_OUT || (verdict == VERDICT_CHOSEN && !is_root(agent, &sighting)))
        return true;
    if (verdict == VERDICT_CHOSEN) {
        LOCK_AGENT(agent);
        targets_add(agent, &sighting, true);
        newcomer->is_target = true;
        return sighting.status.has_executed;
    }
    if (process_live_thread(newcomer->pid) < 0) {
        if (is_first_look || newcomer->is_in_pod)
            admit_miss(agent, newcomer->born);
        return true;
    }
    newcomer->is_in_pod |= *sighting.placement.pod != '\0';
    return sighting.status.has_executed || clock_now() - newcomer->born > NEWCOMER_PATIENCE;
}

static int64_t greet_newcomers(struct agent *agent)
{
    struct discovery *discovery = agent->discovery;
    ring_buffer__consume(discovery->births);
    int64_t earliest = NEVER;
    for (size_t index = arrlenu(discovery->newcomers); index-- > 0;) {
        struct newcomer *newcomer = &discovery->newcomers[index];
        int64_t now = clock_now();
        if (now >= newcomer->next) {
            if (newcomer->is_target ? await_exec(agent, newcomer) : settle(agent, newcomer)) {
                arrdelswap(discovery->newcomers, index);
                continue;
            }
            newcomer->next =
                now + (newcomer->is_target ? EXEC_INTERVAL : (now - newcomer->born) / AGE_SHARE);
        }
        earliest = MIN(earliest, newcomer->next);
    }
    return earliest;
}

/* A daemon that has lost its parent has not executed anything either, and never will. */
static bool is_runtime(const struct process_status *status)
{
    return !status->has_executed &&
           (text_starts_with(status->name, "runc:[") || strcmp(status->name, "crun") == 0);
}

static void scan_one(struct agent *agent, pid_t pid)
{
    struct sighting sighting = {.pid = pid};
    if (locate(agent, &sighting.placement, pid, false) != VERDICT_CHOSEN ||
        process_read_status(pid, &sighting.status) || !is_root(agent, &sighting))
        return;
    if (is_runtime(&sighting.status))
        expect(agent, pid, clock_now());
    else
        arrput(agent->discovery->roots, sighting);
}

static int compare_roots(const void *left, const void *right)
{
    const struct sighting *one = left, *other = right;
    return ORDER(one->status.start_ticks, other->status.start_ticks) ?: ORDER(one->pid, other->pid);
}

/* The oldest process of a container is its main one, and so goes first. */
static void finish_scan(struct agent *agent)
{
    SCOPED_ARRAY struct sighting *roots = take(agent->discovery->roots, NULL);
    array_sort(roots, compare_roots);
    LOCK_AGENT(agent);
    array_each(root, roots)
        if (!is_expected(agent->discovery, root->pid))
            targets_add(agent, root, false);
}

int64_t discovery_work(struct agent *agent)
{
    struct discovery *discovery = agent->discovery;
    int64_t next = greet_newcomers(agent);
    if (!arrlenu(discovery->unscanned) && clock_now() >= discovery->next_scan) {
        arrfree(discovery->unscanned);
        discovery->unscanned = arrlenu(agent->workers) ? process_list_all() : NULL;
        discovery->next_scan = clock_now() + SCAN_INTERVAL;
    }
    if (!arrlenu(discovery->unscanned))
        return MIN(next, discovery->next_scan);
    for (int count = 0; count < SCAN_SLICE && arrlenu(discovery->unscanned); count++)
        scan_one(agent, arrpop(discovery->unscanned));
    if (!arrlenu(discovery->unscanned)) {
        ring_buffer__consume(discovery->births);
        finish_scan(agent);
    }
    return 0;
}

void discovery_scan_soon(struct agent *agent)
{
    agent->discovery->next_scan = MIN(agent->discovery->next_scan, clock_now() + SCAN_DELAY);
}

int discovery_open(struct agent *agent, struct error *error)
{
    struct discovery *discovery = agent->discovery = memory_allocate(1, sizeof(*discovery));
    placement_read_cgroups(&discovery->own, getpid());
    /* Processes that share the agent's cgroup outside a pod are not part of the agent. */
    placement_read_mounts(&discovery->own, getpid());
    if (!*discovery->own.container)
        *discovery->own.id = '\0';
    libbpf_set_print(NULL);
    LIBBPF_OPTS(bpf_test_run_opts, run);
    struct newcomers_bpf *bpf = discovery->bpf = newcomers_bpf__open_and_load();
    if (bpf && !bpf_prog_test_run_opts(bpf_program__fd(bpf->progs.learn_namespace), &run) &&
        !newcomers_bpf__attach(bpf))
        discovery->births = ring_buffer__new(bpf_map__fd(bpf->maps.births), on_birth, agent, NULL);
    if (discovery->births)
        return 0;
    return fail_errno(error, "cannot load a BPF program, which takes a kernel with BTF and the "
                             "capabilities BPF and PERFMON");
}

int discovery_descriptor(const struct agent *agent)
{
    return ring_buffer__epoll_fd(agent->discovery->births);
}

void discovery_close(struct agent *agent)
{
    SCOPED_MEMORY struct discovery *discovery = take(agent->discovery, NULL);
    if (!discovery)
        return;
    ring_buffer__free(discovery->births);
    newcomers_bpf__destroy(discovery->bpf);
    arrfree(discovery->newcomers);
    arrfree(discovery->unscanned);
    arrfree(discovery->roots);
}
