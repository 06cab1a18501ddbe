/*
 * The thread that takes breakpoints out as they are hit. It runs before the first link is made and
 * never waits for the rest of the keeper, as a hot probe slows its target hundreds of times.
 */
#include <bpf/libbpf.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/search.h"
#include "hits.skel.h"
#include "uprobes/keeper/text.h"
#include "uprobes/keeper/threads.h"

enum {
    BATCH_LIMIT = 256,
    DOZE_MS = 5,
};

struct open_memory {
    pid_t thread;
    int descriptor;
};

struct retirer {
    struct keeper *keeper;
    struct ring_buffer *ring;
    int bell;
    struct retire_request *batch;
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

static void release_stranger(struct retirer *retirer, const struct retire_request *request,
                             struct module *module, uint64_t bias)
{
    int memory = memory_of(&retirer->own, (pid_t)request->thread, request->address);
    /* The shared links may have gone since the trap. */
    if (memory < 0 && errno == EACCES)
        module->hurts_stranger = true;
    else if (module->shared)
        text_restore_all(memory, module, bias, 0, UINT64_MAX);
}

/* Returns whether the site is to get its byte back. A mark may have armed it again meanwhile. */
static bool judge(struct retirer *retirer, const struct retire_request *request,
                  struct module *module, uint32_t site)
{
    struct keeper *keeper = retirer->keeper;
    if (!request->stranger)
        budget_review(keeper, module, site);
    bool stays = !request->stranger && module->slots[site].role == ROLE_TALLIED;
    if (!stays && !(keeper->features & FEATURE_FORCED_WRITES)) {
        if (!take(keeper->relink_wanted, true))
            eventfd_write(keeper->wake, 1);
        return false;
    }
    if (request->stranger)
        release_stranger(retirer, request, module, request->address - module->sites[site].offset);
    else if (!stays && !site_needs_trap(module, site))
        return true;
    module->slots[site].pending = 0;
    return false;
}

/* Deals with the first request, and the next ones of its thread and image. Returns their end. */
static const struct retire_request *retire_some(struct retirer *retirer,
                                                const struct retire_request *first)
{
    struct module *module = module_of_slot(retirer->keeper, first->slot);
    if (!module)
        return first + 1;
    uint64_t bias = first->address - module->sites[first->slot - module->first_slot].offset;
    uint32_t sites[BATCH_LIMIT];
    struct text_edit edit = {.module = module, .bias = bias, .sites = sites};
    const struct retire_request *next = first;
    for (; next <= &arrlast(retirer->batch); next++) {
        uint32_t site = next->slot - module->first_slot;
        if (next->thread != first->thread || site >= arrlenu(module->sites) ||
            next->address - module->sites[site].offset != bias)
            break;
        /* Two threads may ask at once. */
        if (judge(retirer, next, module, site) && !(edit.count && sites[edit.count - 1] == site))
            sites[edit.count++] = site;
    }
    if (edit.count) {
        edit.memory = memory_of(&retirer->own, (pid_t)first->thread, first->address);
        text_restore(&edit);
    }
    if (edit.count && first->parent) {
        edit.memory = memory_of(&retirer->parents, (pid_t)first->parent, first->address);
        text_restore(&edit);
    }
    for (size_t index = 0; index < edit.count; index++)
        module->slots[sites[index]].pending = 0;
    return next;
}

static int compare_requests(const void *first, const void *second)
{
    const struct retire_request *left = first, *right = second;
    return ORDER(left->thread, right->thread) ?: ORDER(left->address, right->address);
}

static void retire_batch(struct retirer *retirer)
{
    array_sort(retirer->batch, compare_requests);
    pthread_mutex_lock(&retirer->keeper->text_lock);
    for (const struct retire_request *next = retirer->batch; next <= &arrlast(retirer->batch);)
        next = retire_some(retirer, next);
    pthread_mutex_unlock(&retirer->keeper->text_lock);
    array_clear(retirer->batch);
}

/* A shorter record only wakes this thread. */
static int on_record(void *context, void *record, size_t size)
{
    struct retirer *retirer = context;
    if (size == sizeof(struct retire_request))
        arrput(retirer->batch, *(struct retire_request *)record);
    if (arrlenu(retirer->batch) == BATCH_LIMIT)
        retire_batch(retirer);
    return 0;
}

static void *run(void *argument)
{
    struct retirer *retirer = argument;
    thread_make_urgent();
    for (bool dozes = false;;) {
        bell_wait(retirer->bell, dozes ? DOZE_MS : -1);
        dozes = ring_buffer__consume(retirer->ring) > 0;
        retirer->keeper->bpf->bss->retirer_dozes = dozes;
        if (arrlenu(retirer->batch))
            retire_batch(retirer);
    }
    return NULL;
}

int retire_start(struct keeper *keeper, struct error *error)
{
    struct retirer *retirer = memory_allocate(1, sizeof(*retirer));
    int ring = bpf_map__fd(keeper->bpf->maps.retires);
    *retirer = (struct retirer){keeper, ring_buffer__new(ring, on_record, retirer, NULL),
                                bell_open(ring), .own.descriptor = -1, .parents.descriptor = -1};
    if (!retirer->ring || retirer->bell < 0 || thread_start_detached(run, retirer))
        return fail_errno(error, "cannot start the thread that retires probes");
    return 0;
}
