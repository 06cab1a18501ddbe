/* Finds room in a target, and maps it on both sides. */
#include "uprobes/remote/allocators.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/memory.h"

/* Short of 2 GB, as code refers to data beyond itself. */
#define REACH (UINT64_C(3) << 29)

static uint64_t round_down(uint64_t address)
{
    return address / ALLOCATOR_GRAIN * ALLOCATOR_GRAIN;
}

/*
 * Just below the code is best, as the heap grows up from its end. Otherwise as far above as will
 * do, but not where the stack grows down into.
 */
static uint64_t choose_address(const struct mapping *mappings,
                               const struct allocator_request *request, size_t size)
{
    uint64_t below = 0, above = 0;
    uint64_t gap = MAX(request->near_end, REACH + ALLOCATOR_GRAIN) - REACH;
    array_each(mapping, mappings) {
        uint64_t end = round_down(MIN(mapping->start, request->near_start + REACH));
        if (end >= gap + size && strcmp(mapping->path, "[stack]") != 0)
            *(end <= request->near_start ? &below : &above) = end - size;
        gap = MAX(gap, mapping->end);
    }
    return below ?: above;
}

static int map(struct allocator *allocator, struct remote *remote,
               const struct allocator_request *request)
{
    SCOPED_DESCRIPTOR int file =
        remote_reserve(remote, allocator->address, allocator->size, request->name);
    if (file < 0)
        return -1;
    struct stat status;
    if (!fstat(file, &status) && !remote_protect(remote, allocator->address + request->code_size,
                                                 request->data_size, PROT_READ | PROT_WRITE)) {
        allocator->inode = status.st_ino;
        allocator->view = mmap(NULL, allocator->size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (allocator->view != MAP_FAILED)
            return 0;
    }
    int cause = errno;
    remote_unmap(remote, allocator->address, allocator->size);
    errno = cause;
    return -1;
}

int allocator_create(struct allocator **table, struct remote *remote,
                     const struct allocator_request *request, struct error *error)
{
    const struct remote_target *target = remote_target(remote);
    size_t size = request->code_size + request->data_size;
    SCOPED(mappings_free)
    struct mapping *mappings = process_read_mappings(process_live_thread(target->pid));
    struct allocator allocator = {NULL, choose_address(mappings, request, size), 0, size, 1};
    if (!allocator.address)
        return fail(error, ERROR_TOO_LARGE, "process %d has no room near its code", target->pid);
    int status = map(&allocator, remote, request);
    if (status && errno == EPERM)
        return fail(error, ERROR_NOT_PERMITTED,
                    "process %d may not map memory, or has seccomp filters that covtrace cannot "
                    "read without CAP_SYS_ADMIN",
                    target->pid);
    if (status)
        return fail_errno(error, "cannot map memory in process %d", target->pid);

    size_t id = 0;
    while (id < arrlenu(*table) && (*table)[id].view)
        id++;
    if (id == arrlenu(*table))
        arrput(*table, (struct allocator){0});
    (*table)[id] = allocator;
    return (int)id;
}

void allocator_retain(struct allocator *table, int id)
{
    table[id].users++;
}

bool allocator_release(struct allocator *table, int id, struct remote *remote)
{
    struct allocator *allocator = &table[id];
    if (remote)
        remote_unmap(remote, allocator->address, allocator->size);
    if (--allocator->users)
        return false;
    munmap(take(allocator->view, NULL), allocator->size);
    return true;
}
