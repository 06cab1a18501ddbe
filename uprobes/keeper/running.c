/*
 * At function level only entries are probed, and a function that is running at the attach, such
 * as main, is never entered again. This finds those on the threads' stacks, so that all their
 * blocks get probes. Any word that points into a function counts: a stale one costs a few probes.
 */
#include <bpf/bpf.h>
#include <sys/param.h>

#include "base/file.h"
#include "hits.skel.h"
#include "uprobes/keeper/state.h"

enum {
    STACK_LIMIT = 8 << 20,
    THREAD_LIST_LIMIT = 64 << 20,
    /* A running thread has moved on since it last entered the kernel. */
    STACK_SLACK = 4096,
};

static void widen_function(struct module *module, size_t site)
{
    while (site > 0 && !(module->sites[site].flags & SITE_STARTS_FUNCTION))
        site--;
    do
        module->sites[site++].flags &= ~SITE_SPARE;
    while (site < arrlenu(module->sites) && !(module->sites[site].flags & SITE_STARTS_FUNCTION));
}

static void widen_address(const struct member *member, uint64_t address)
{
    array_each(image, member->images) {
        if (address < image->start || address >= image->end)
            continue;
        size_t next = module_find_site(image->module, address - image->start + image->offset);
        if (next < arrlenu(image->module->sites))
            widen_function(image->module, next);
    }
}

static void widen_stack(const struct member *member, int memory, const struct mapping *mappings,
                        uint64_t pointer)
{
    array_each(mapping, mappings) {
        if (pointer < mapping->start || pointer >= mapping->end)
            continue;
        uint64_t start = MAX(mapping->start, pointer - STACK_SLACK) & ~(sizeof(uint64_t) - 1);
        size_t size = MIN(mapping->end - start, STACK_LIMIT);
        SCOPED_MEMORY uint64_t *words = memory_allocate(size, 1);
        ssize_t length = pread(memory, words, size, (off_t)start);
        for (ssize_t index = 0; index < length / (ssize_t)sizeof(uint64_t); index++)
            widen_address(member, words[index]);
    }
}

int running_widen(struct keeper *keeper, const pid_t *pids, struct error *error)
{
    SCOPED_DESCRIPTOR int list = bpf_iter_create(bpf_link__fd(keeper->bpf->links.list_threads));
    size_t size;
    SCOPED_MEMORY struct thread_registers *threads =
        (struct thread_registers *)file_read(list, THREAD_LIST_LIMIT, &size);
    if (!threads)
        return fail_errno(error, "cannot list the threads of the target");
    array_each(pid, pids) {
        const struct member *member = family_find(keeper, *pid);
        if (!member)
            continue;
        SCOPED_DESCRIPTOR int memory = process_open_memory(member->pid);
        SCOPED(mappings_free)
        struct mapping *mappings = process_read_mappings(process_live_thread(member->pid));
        for (size_t index = 0; index < size / sizeof(*threads); index++) {
            if ((pid_t)threads[index].pid != member->pid)
                continue;
            widen_address(member, threads[index].ip);
            widen_stack(member, memory, mappings, threads[index].sp);
        }
    }
    return 0;
}
