/* Links made of tracefs events and perf events. */
#include "uprobes/keeper/perf_links.h"

#include <bpf/bpf.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "hits.skel.h"
#include "uprobes/keeper/features.h"
#include "uprobes/keeper/locks.h"

#define GROUP "covtrace"

size_t perf_link_gather(const struct module *module, uint32_t *sites, size_t count)
{
    bool used[PAGE_OFFSET_MASK + 1] = {0};
    size_t gathered = 0;
    for (size_t index = 0; index < count; index++) {
        uint32_t site = sites[index];
        if (!take(used[module->sites[site].offset & PAGE_OFFSET_MASK], true)) {
            sites[index] = sites[gathered];
            sites[gathered++] = site;
        }
    }
    return gathered;
}

/* Without O_APPEND, and above all with O_TRUNC, opening the file removes everyone's events. */
static int open_definitions(int tracefs)
{
    return openat(tracefs, "uprobe_events", O_WRONLY | O_APPEND | O_CLOEXEC);
}

void perf_event_remove(int tracefs, const char *event)
{
    SCOPED_DESCRIPTOR int definitions = open_definitions(tracefs);
    dprintf(definitions, "-:" GROUP "/%s\n", event);
}

/* Definitions outlive a keeper that was killed. They do nothing, but slow down new ones. */
static void remove_abandoned_events(int tracefs)
{
    DIR *group = fdopendir(openat(tracefs, "events/" GROUP, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!group)
        return;
    for (const struct dirent *entry; (entry = readdir(group));) {
        uint64_t owner = strtoull(entry->d_name + 1, NULL, 16);
        pid_t pid = owner & ((1 << PID_BITS) - 1);
        if (owner == locks_process_key(pid) && (pid == getpid() || process_live_thread(pid) < 0))
            perf_event_remove(tracefs, entry->d_name);
    }
    closedir(group);
}

/* Returns the event's id. */
static int define_event(struct keeper *keeper, const struct module *module, struct link *link,
                        uint64_t cookie)
{
    SCOPED_DESCRIPTOR int definitions = open_definitions(keeper->tracefs);
    link->event = string_format("k%" PRIx64 "_%u", locks_process_key(getpid()), keeper->link_count);
    array_each(site, link->sites) {
        uint32_t offset = module->sites[*site].offset;
        uint64_t key = cookie | (offset & PAGE_OFFSET_MASK);
        uint32_t slot = module->first_slot + *site;
        if (bpf_map_update_elem(bpf_map__fd(keeper->bpf->maps.perf_slots), &key, &slot, BPF_ANY) ||
            dprintf(definitions, "p:" GROUP "/%s /proc/self/fd/%d:%#x\n", link->event, module->file,
                    offset) < 0)
            return -1;
    }
    SCOPED_MEMORY char *path = string_format("events/" GROUP "/%s/id", link->event);
    SCOPED_DESCRIPTOR int file = openat(keeper->tracefs, path, O_RDONLY | O_CLOEXEC);
    SCOPED_MEMORY char *id = file_read(file, PATH_MAX, NULL);
    return id ? (int)strtol(id, NULL, 10) : -1;
}

static int open_event(struct link *link, int id, pid_t thread, bool is_inherited)
{
    struct perf_event_attr attributes = {.type = PERF_TYPE_TRACEPOINT,
                                         .size = sizeof(attributes),
                                         .config = id,
                                         .inherit = is_inherited};
    int event = syscall(SYS_perf_event_open, &attributes, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (event >= 0)
        arrput(link->descriptors, event);
    return event;
}

/*
 * The program belongs to the tracefs event, so attaching it through one thread serves them all.
 * That takes an event of its own: from Linux 6.10, the end of an inherited copy would detach it.
 */
static int open_on_thread(struct keeper *keeper, struct link *link, int id, uint64_t cookie,
                          pid_t thread)
{
    if (!arrlenu(link->descriptors)) {
        int event = open_event(link, id, thread, false);
        if (event < 0)
            return errno == ESRCH ? 0 : -1;
        LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cookie);
        int attached = bpf_link_create(bpf_program__fd(keeper->bpf->progs.on_perf_trap), event,
                                       BPF_PERF_EVENT, &options);
        if (attached < 0)
            return -1;
        arrins(link->descriptors, 0, attached);
    }
    return open_event(link, id, thread, true) < 0 && errno != ESRCH ? -1 : 0;
}

struct thread_set {
    pid_t key;
};

static void thread_set_free(struct thread_set **set)
{
    hmfree(*set);
}

/* Returns how many threads were new. */
static int open_on_new_threads(struct keeper *keeper, struct link *link, int id, uint64_t cookie,
                               struct thread_set **seen)
{
    int added = 0;
    int members = bpf_map__fd(keeper->bpf->maps.members);
    /* The map has the children whose notices are still unread. */
    for (pid_t pid = 0; bpf_map_get_next_key(members, &pid, &pid) == 0;) {
        SCOPED_ARRAY pid_t *threads = process_list_threads(pid);
        array_each(thread, threads) {
            if (hmgeti(*seen, *thread) >= 0)
                continue;
            hmputs(*seen, (struct thread_set){*thread});
            added++;
            if (open_on_thread(keeper, link, id, cookie, *thread))
                return -1;
        }
    }
    return added;
}

int perf_link_open(struct keeper *keeper, const struct module *module, struct link *link)
{
    enum {
        /* A thread that is missed by all of them was started by one that each of them missed. */
        ROUNDS = 4,
    };
    if (keeper->tracefs < 0) {
        keeper->tracefs = tracefs_open();
        remove_abandoned_events(keeper->tracefs);
    }
    uint64_t cookie = (uint64_t)keeper->link_count << COOKIE_LINK_SHIFT;
    int id = define_event(keeper, module, link, cookie);
    SCOPED(thread_set_free) struct thread_set *seen = NULL;
    int added = id < 0 ? -1 : 1;
    for (int round = 0; round < ROUNDS && added > 0; round++)
        added = open_on_new_threads(keeper, link, id, cookie, &seen);
    return added < 0 ? -1 : 0;
}
