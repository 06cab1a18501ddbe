/* The files that members map: which of them have sites, as the recorder decides. */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/file.h"
#include "base/search.h"
#include "uprobes/keeper/locks.h"
#include "uprobes/keeper/units.h"

enum {
    TEXT_MARGIN = 16,
};

size_t module_find_site(const struct module *module, uint64_t offset)
{
    return array_lower_bound(module->sites, offset, offset);
}

bool site_is_watched(const struct module *module, uint32_t site)
{
    enum point_state reason = module->slots[site].reason;
    return !(module->sites[site].flags & SITE_SPARE) && reason != POINT_KERNEL_REFUSED &&
           reason != POINT_OTHER_TRACER;
}

bool site_needs_trap(const struct module *module, uint32_t site)
{
    const volatile struct slot *slot = &module->slots[site];
    return slot->role == ROLE_PLAIN ? !slot->hit : slot->role != ROLE_ENTRY_PAUSED;
}

void module_give_up(struct module *module, enum point_state reason)
{
    for (size_t site = 0; site < arrlenu(module->sites); site++)
        if (!module->slots[site].reason)
            module->slots[site].reason = reason;
}

void modules_miss_inode(struct keeper *keeper, uint64_t inode)
{
    arrput(keeper->missed_inodes, inode);
    array_each(module, keeper->modules)
        if ((*module)->file >= 0 && (*module)->inode == inode && !(*module)->shared)
            module_give_up(*module, POINT_PROCESS_MISSED);
}

static int fetch_sites(struct keeper *keeper, struct module *module, uint32_t id,
                       struct error *error)
{
    SCOPED(descriptors_close) struct descriptors blocks = {0};
    do {
        struct request request = {.verb = VERB_GET_SITES,
                                  .get_sites = {id, arrlenu(module->sites)}};
        descriptors_close(&blocks);
        if (keeper_ask(keeper, &request, NULL, &blocks, error))
            return -1;
        memcpy(arraddnptr(module->sites, keeper->answer->count), keeper->answer->sites,
               keeper->answer->count * sizeof(struct site));
    } while (keeper->answer->more);
    uint32_t needed = FEATURE_UPROBE_MULTI | FEATURE_PROCESS_FILTER | FEATURE_FORCED_WRITES;
    if (blocks.count && (keeper->features & needed) == needed)
        module->units = units_read(module, blocks.numbers[0]);
    return 0;
}

/* A mapping of the file would get breakpoints too, so the bytes are copied. */
static int copy_text(struct module *module, struct error *error)
{
    uint64_t first = module->sites[0].offset, last = arrlast(module->sites).offset;
    if (module->units) {
        first = MIN(first, module->units->blocks->start);
        last = MAX(last, arrlast(module->units->blocks).end - 1);
    }
    module->text_start = MAX(first, TEXT_MARGIN) - TEXT_MARGIN;
    size_t size = last + TEXT_MARGIN - module->text_start;
    module->text = memory_allocate(size, 1);
    ssize_t length = pread(module->file, module->text, size, (off_t)module->text_start);
    module->text_end = module->text_start + MAX(length, 0);
    if (module->text_end <= last)
        return fail(error, ERROR_BAD_INPUT, "it has been truncated");
    if (module->units)
        units_mark_patches(module->units, module);
    return 0;
}

static enum module_role role_of(pid_t thread, int file, bool is_target)
{
    if (!process_is_executable(thread, file))
        return MODULE_LIBRARY;
    return is_target ? MODULE_TARGET : MODULE_PROGRAM;
}

/* A module for the build that the recorder has named, if that is known: dormant, or a new twin. */
static struct module *find_twin(struct keeper *keeper, bool *is_listed)
{
    const struct module *twin = NULL;
    array_each(each, keeper->modules) {
        if ((*each)->first_slot != keeper->answer->first_slot)
            continue;
        *is_listed = (*each)->file < 0;
        if (*is_listed)
            return *each;
        twin = *each;
    }
    if (!twin)
        return NULL;
    struct module *module = memory_allocate(1, sizeof(*module));
    *module = (struct module){.index = twin->index,
                              .sites = twin->sites,
                              .units = twin->units,
                              .text = twin->text,
                              .text_start = twin->text_start,
                              .text_end = twin->text_end};
    return module;
}

static struct module *adopt(struct keeper *keeper, const struct mapping *mapping, int file,
                            bool is_leased)
{
    bool is_listed = false;
    struct module *twin = find_twin(keeper, &is_listed);
    struct module *module = twin ?: memory_allocate(1, sizeof(*module));
    free(take(module->path, string_copy(mapping->path)));
    module->index = twin ? twin->index : arrlenu(keeper->modules);
    module->file = file;
    module->device = mapping->device;
    module->inode = mapping->inode;
    module->first_slot = keeper->answer->first_slot;
    module->slots = keeper->buffer.slots + module->first_slot;
    struct error error;
    if (!twin &&
        (fetch_sites(keeper, module, keeper->answer->id, &error) || copy_text(module, &error))) {
        keeper_note(keeper, "%s is not watched: %s", module->path, error.message);
        module_give_up(module, POINT_NOT_ARMED);
        arrsetlen(module->sites, 0);
        module->units = NULL;
    }
    for (size_t site = 0; keeper->armed && !twin && site < arrlenu(module->sites); site++)
        if (module->slots[site].role == ROLE_PLAIN && budget_wants_more(keeper, module, site))
            module->slots[site].role = ROLE_TALLIED;
    array_each(inode, keeper->missed_inodes)
        if (*inode == module->inode)
            module_give_up(module, POINT_PROCESS_MISSED);

    module->leased = is_leased;
    lock_try(keeper->locks, LOCK_INTEREST, module->inode);
    pthread_mutex_lock(&keeper->text_lock);
    if (!is_listed)
        arrput(keeper->modules, module);
    pthread_mutex_unlock(&keeper->text_lock);
    return module;
}

/* Takes over `file`. Its sites are right only if nobody wrote to it from `planned` to the lease. */
static struct module *lease_and_adopt(struct keeper *keeper, const struct mapping *mapping,
                                      int file, const struct stat *planned)
{
    /* The lease makes a writer wait until the links are gone: see scopes_honour_writers(). */
    bool is_leased = fcntl(file, F_SETLEASE, F_RDLCK) == 0;
    /* Its signal would go to the thread that took it, which is soon gone. */
    fcntl(file, F_SETOWN, getpid());
    if (file_is_unchanged(file, planned))
        return adopt(keeper, mapping, file, is_leased);
    fcntl(file, F_SETLEASE, F_UNLCK);
    close(file);
    keeper_note(keeper, "%s changed while it was being planned", mapping->path);
    modules_miss_inode(keeper, mapping->inode);
    return NULL;
}

/* The open file would keep a container's file system alive after the container. */
void module_make_dormant(struct keeper *keeper, struct module *module)
{
    close(take(module->file, -1));
    uint64_t inode = take(module->inode, 0);
    module->ever_linked = module->leased = module->overwritten = false;
    array_each(other, keeper->modules)
        if ((*other)->inode == inode)
            return;
    lock_release(keeper->locks, LOCK_INTEREST, inode);
}

static struct verdict_key key_of(const struct mapping *mapping)
{
    return (struct verdict_key){mapping->device, mapping->inode,
                                stbds_hash_string(mapping->path, 0)};
}

/* A module's file is held open, so its inode number names it whatever its path becomes. */
static struct module *find(struct keeper *keeper, const struct mapping *mapping)
{
    array_each(module, keeper->modules)
        if ((*module)->inode == mapping->inode && (*module)->device == mapping->device &&
            !(*module)->overwritten)
            return *module;
    return NULL;
}

bool module_is_left_out(struct keeper *keeper, const struct mapping *mapping)
{
    struct verdict_key key = key_of(mapping);
    return !find(keeper, mapping) && hmgeti(keeper->left_out, key) >= 0;
}

struct module *module_of_mapping(struct keeper *keeper, pid_t thread, const struct mapping *mapping,
                                 bool is_target, bool may_ask)
{
    struct module *module = find(keeper, mapping);
    if (module || !may_ask || module_is_left_out(keeper, mapping))
        return module;

    SCOPED_DESCRIPTOR int file = process_open_mapping(thread, mapping);
    int root = file < 0 ? -1 : process_open(thread, "root", O_PATH);
    if (root < 0) {
        if (process_live_thread(thread) < 0)
            return NULL;
        keeper_note(keeper, "%s is not watched: cannot open it; run covtrace as root",
                    mapping->path);
    } else {
        struct request request = {
            .verb = VERB_TRACK_MODULE,
            .track_module = {role_of(thread, file, is_target), keeper->deadline},
        };
        struct descriptors descriptors = {2, {dup(file), root}};
        struct error refusal;
        struct stat status = {0};
        fstat(file, &status);
        if (keeper_ask(keeper, &request, mapping->path, &descriptors, &refusal) == 0)
            return lease_and_adopt(keeper, mapping, take(file, -1), &status);
        if (keeper->answer->is_runtime)
            arrput(keeper->runtime_inodes, mapping->inode);
    }
    struct left_out entry = {key_of(mapping)};
    hmputs(keeper->left_out, entry);
    return NULL;
}
