/*
 * What the keeper reads in a stopped target: an arena, a module's exports, the signal frames on a
 * stack and a seccomp filter. The input is each of them in turn, at address 0 of a file in memory.
 */
#include "tests/fuzz/fuzz.h"
#include "uprobes/remote/state.h"
#include "uprobes/stubs/patching.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_DESCRIPTOR int memory = fuzz_file(data, size);
    SCOPED_ARRAY struct mapping *mappings = NULL;
    arrput(mappings, ((struct mapping){.end = UINT64_C(1) << 32, .inode = 1, .executable = true}));
    /* Stacks are read from a live process. Nobody traces this one, so its registers stay. */
    SCOPED_MEMORY void *copy = memcpy(memory_allocate(size, 1), data, size);
    SCOPED_ARRAY struct remote_thread *threads = NULL;
    arrput(threads, ((struct remote_thread){getpid(), SIGTRAP, .registers.rip = UINT64_MAX,
                                            .registers.rsp = (uintptr_t)copy}));
    struct remote remote = {
        .threads = threads, .memory = memory, .target = {getpid(), 1, .mappings = mappings}};

    remote_lookup(&remote, "syscall");
    seccomp_run(copy, size / sizeof(struct sock_filter), &(struct seccomp_data){.nr = (int)size});
    patching_undo(&remote, 0);
    return 0;
}
