/*
 * The thread that takes breakpoints out as they are hit. It runs before the first link is made and
 * never waits for the rest of the keeper, as a hot probe slows its target hundreds of times.
 */
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#include "hits.skel.h"
#include "uprobes/keeper/text.h"
#include "uprobes/keeper/threads.h"

struct open_memory {
    pid_t thread;
    int descriptor;
};

struct retirer {
    struct keeper *keeper;
    struct ring_buffer *ring;
    int bell;
    struct open_memory own, parents; /* of the last request */
};

static struct module *module_of_slot(const struct keeper *keeper, uint32_t slot)
{
    array_each(module, keeper->modules)
        if (slot - (*module)->first_slot < arrlenu((*module)->sites))
            return *module;
    return NULL;
}

/* An open descriptor goes blank at exec, so one that reads nothing is opened again. */
static int memory_of(struct open_memory *memory, pid_t thread, uint64_t address)
{
    char byte;
    if (memory->thread != thread || pread(memory->descriptor, &byte, 1, (off_t)address) == 0) {
        guard_close(&memory->descriptor);
        *memory = (struct open_memory){thread, process_open(thread, "mem", O_RDWR)};
    }
    return memory->descriptor;
}

static void retire(struct retirer *retirer, const struct retire_request *request,
                   struct module *module, uint32_t site)
{
    uint64_t bias = request->address - module->sites[site].offset;
    int memory = memory_of(&retirer->own, (pid_t)request->thread, request->address);
    /* A mark may have armed the site again, or the shared links have gone, since the trap. */
    if (request->stranger && memory < 0 && errno == EACCES) {
        module->hurts_stranger = true;
    } else if (request->stranger && module->shared) {
        text_restore_all(memory, module, bias, 0, UINT64_MAX);
    } else if (!request->stranger && !site_needs_trap(module, site)) {
        text_restore(&(struct text_edit){memory, module, bias, &site, 1});
        if (request->parent) {
            memory = memory_of(&retirer->parents, (pid_t)request->parent, request->address);
            text_restore(&(struct text_edit){memory, module, bias, &site, 1});
        }
    }
    module->slots[site].pending = 0;
}

static int on_request(void *context, void *record, size_t size)
{
    (void)size;
    struct retirer *retirer = context;
    struct keeper *keeper = retirer->keeper;
    pthread_mutex_lock(&keeper->text_lock);
    const struct retire_request *request = record;
    struct module *module = module_of_slot(keeper, request->slot);
    uint32_t site = module ? request->slot - module->first_slot : 0;
    if (module && !request->stranger)
        budget_review(keeper, module, site);
    if (module && !request->stranger && module->slots[site].role == ROLE_TALLIED)
        module->slots[site].pending = 0;
    else if (module && (keeper->features & FEATURE_FORCED_WRITES))
        retire(retirer, request, module, site);
    else if (module && !take(keeper->relink_wanted, true))
        eventfd_write(keeper->wake, 1);
    pthread_mutex_unlock(&keeper->text_lock);
    return 0;
}

static void *run(void *argument)
{
    struct retirer *retirer = argument;
    thread_make_urgent();
    for (;;) {
        bell_wait(retirer->bell);
        ring_buffer__consume(retirer->ring);
    }
    return NULL;
}

int retire_start(struct keeper *keeper, struct error *error)
{
    struct retirer *retirer = memory_allocate(1, sizeof(*retirer));
    int ring = bpf_map__fd(keeper->bpf->maps.retires);
    *retirer = (struct retirer){keeper, ring_buffer__new(ring, on_request, retirer, NULL),
                                bell_open(ring), .own.descriptor = -1, .parents.descriptor = -1};
    if (!retirer->ring || retirer->bell < 0 || thread_start_detached(run, retirer))
        return fail_errno(error, "cannot start the thread that retires probes");
    return 0;
}
