/*
 * Finds the processes of the chosen containers.
 *
 * The kernel reports each process that is born into a container. Its runtime then takes tens of
 * milliseconds to set it up, in which the agent learns whose it is and enrols it ahead of its exec.
 * Scans of /proc find those that were running before, or that came before their pod or worker.
 */
#include <bpf/bpf.h>
#include <errno.h>
#include <sys/param.h>

#include "base/search.h"
#include "newcomers.skel.h"
#include "symbolize/process.h"
#include "user/agent/placement.h"
#include "user/agent/state.h"

#define SCAN_INTERVAL (60 * SECOND)
#define SCAN_DELAY (200 * MILLISECOND) /* lets the news of one event gather */
#define NEWCOMER_PATIENCE (60 * SECOND)

enum {
    SCAN_SLICE = 16,
    NEWCOMER_LIMIT = 1024,
    /* A newcomer is looked at again after this share of its age. */
    AGE_SHARE = 32,
};

struct newcomer {
    pid_t pid;
    int64_t born, next; /* when to look at it again; 0 at first */
};

struct root {
    pid_t pid;
    uint64_t start_ticks;
};

struct discovery {
    struct newcomers_bpf *bpf;
    struct ring_buffer *births;
    struct placement own;
    struct newcomer *newcomers;
    pid_t *unscanned;
    struct root *roots; /* that the scan has found so far */
    int64_t next_scan;
};

struct place {
    enum {
        PLACE_UNKNOWN,
        PLACE_LEFT_OUT,
        PLACE_CHOSEN
    } verdict;
    const struct pod *pod;
    const struct container *container;
};

/* A command that is run in a container is born among its mounts, and enters its cgroup later. */
static struct place locate(const struct agent *agent, pid_t pid, bool is_newborn)
{
    bool is_sidecar = agent->options->sidecar.containers;
    struct placement placement;
    placement_read_cgroups(&placement, pid);
    if (is_newborn && !*placement.pod)
        placement_read_mounts(&placement, pid);
    const struct pod *pod = is_sidecar ? agent->pods : pods_find(agent, placement.pod);
    if (!pod || (!is_sidecar && !*placement.id && !*placement.container))
        return (struct place){.verdict = PLACE_UNKNOWN};
    if (!pod->containers || (*placement.id && !strcmp(placement.id, agent->discovery->own.id)))
        return (struct place){.verdict = PLACE_LEFT_OUT};
    array_each(container, pod->containers)
        if (*placement.id && strcmp(container->id, placement.id) == 0)
            return (struct place){PLACE_CHOSEN, pod, container};
    placement_read_mounts(&placement, pid);
    const struct container *container = pods_find_container(pod, placement.container);
    if (container)
        return (struct place){PLACE_CHOSEN, pod, container};
    return (struct place){.verdict = *placement.container ? PLACE_LEFT_OUT : PLACE_UNKNOWN};
}

/* The others are followed as its descendants. */
static bool is_root(const struct agent *agent, const struct place *place, pid_t parent)
{
    return locate(agent, parent, false).container != place->container;
}

static bool is_expected(const struct discovery *discovery, pid_t pid)
{
    array_each(newcomer, discovery->newcomers)
        if (newcomer->pid == pid)
            return true;
    return false;
}

static void expect(struct discovery *discovery, pid_t pid)
{
    if (!is_expected(discovery, pid) && arrlenu(discovery->newcomers) < NEWCOMER_LIMIT)
        arrput(discovery->newcomers, ((struct newcomer){pid, clock_now(), 0}));
}

static int on_birth(void *discovery, void *record, size_t size)
{
    (void)size;
    expect(discovery, *(pid_t *)record);
    return 0;
}

/* Returns false while it is too early to tell. */
static bool settle(struct agent *agent, const struct newcomer *newcomer)
{
    struct process_status status;
    if (process_read_status(newcomer->pid, &status))
        return true;
    struct place place = locate(agent, newcomer->pid, !newcomer->next);
    bool is_late = status.has_executed || clock_now() - newcomer->born > NEWCOMER_PATIENCE;
    if (place.verdict != PLACE_CHOSEN)
        return place.verdict == PLACE_LEFT_OUT || is_late;
    const struct worker *worker = workers_find(agent, field_text(place.container->recording, "id"));
    if (!worker || worker->state != WORKER_READY)
        return is_late;
    if (is_root(agent, &place, status.parent))
        targets_add(agent, newcomer->pid, place.pod, place.container, !status.has_executed);
    return true;
}

static int64_t greet_newcomers(struct agent *agent)
{
    struct discovery *discovery = agent->discovery;
    ring_buffer__consume(discovery->births);
    int64_t earliest = NEVER;
    for (size_t index = arrlenu(discovery->newcomers); index-- > 0;) {
        struct newcomer *newcomer = &discovery->newcomers[index];
        int64_t now = clock_now();
        if (now >= newcomer->next && settle(agent, newcomer)) {
            arrdelswap(discovery->newcomers, index);
            continue;
        }
        if (now >= newcomer->next)
            newcomer->next = now + (now - newcomer->born) / AGE_SHARE;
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
    struct place place = locate(agent, pid, false);
    struct process_status status;
    if (place.verdict != PLACE_CHOSEN || process_read_status(pid, &status) ||
        !is_root(agent, &place, status.parent))
        return;
    if (is_runtime(&status))
        expect(agent->discovery, pid);
    else
        arrput(agent->discovery->roots, ((struct root){pid, status.start_ticks}));
}

static int compare_roots(const void *left, const void *right)
{
    const struct root *one = left, *other = right;
    return ORDER(one->start_ticks, other->start_ticks) ?: ORDER(one->pid, other->pid);
}

/* The oldest process of a container is its main one, and so goes first. */
static void finish_scan(struct agent *agent)
{
    SCOPED_ARRAY struct root *roots = take(agent->discovery->roots, NULL);
    array_sort(roots, compare_roots);
    array_each(root, roots) {
        struct place place = locate(agent, root->pid, false);
        if (place.verdict == PLACE_CHOSEN && !is_expected(agent->discovery, root->pid))
            targets_add(agent, root->pid, place.pod, place.container, false);
    }
}

int64_t discovery_work(struct agent *agent)
{
    struct discovery *discovery = agent->discovery;
    if (!arrlenu(discovery->unscanned) && clock_now() >= discovery->next_scan) {
        arrfree(discovery->unscanned);
        discovery->unscanned = arrlenu(agent->workers) ? process_list_all() : NULL;
        discovery->next_scan = clock_now() + SCAN_INTERVAL;
    }
    for (int count = 0; count < SCAN_SLICE && arrlenu(discovery->unscanned); count++)
        scan_one(agent, arrpop(discovery->unscanned));
    int64_t next = greet_newcomers(agent);
    if (arrlenu(discovery->unscanned))
        return 0;
    finish_scan(agent);
    return MIN(next, discovery->next_scan);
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
        discovery->births =
            ring_buffer__new(bpf_map__fd(bpf->maps.births), on_birth, discovery, NULL);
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
