/*
 * Finds what an attach cannot watch. A call that is under way goes on in its former code, and a
 * dynamic method, such as a compiled expression tree, is never compiled again. Both keep the copies
 * of other methods that were inlined into them.
 */
#include <poll.h>

#include "user/runtimes/inside/coreclr.h"

#define NO_MANAGED_FRAMES ((hresult)0x80004005U)

enum {
    /* Most calls end soon, so the stacks are looked at until they no longer change. */
    STEADY_ROUNDS = 2,
    ROUND_LIMIT = 8,
    ROUND_MILLISECONDS = 50,
};

static hresult on_frame(uintptr_t function, uintptr_t address, uintptr_t frame,
                        uint32_t context_size, const void *context, struct words *addresses)
{
    (void)frame, (void)context_size, (void)context;
    if (function)
        words_add(addresses, address);
    return 0;
}

/* The target's threads stand still for this long, as they do for a short collection. */
static void list_return_addresses(com_object info, struct words *addresses)
{
    if (CALL(info, SUSPEND_RUNTIME) < 0) {
        addresses->failed = true;
        return;
    }
    SCOPED_WORDS threads = {0};
    words_enumerate(&threads, info, ENUMERATE_THREADS, 1);
    addresses->failed |= threads.failed;
    for (size_t index = 0; index < threads.count; index++) {
        hresult result =
            CALL(info, DO_STACK_SNAPSHOT, threads.items[index], on_frame, 0, addresses, NULL, 0UL);
        addresses->failed |= result < 0 && result != NO_MANAGED_FRAMES;
    }
    CALL(info, RESUME_RUNTIME);
}

static void list_former_code(com_object info, uintptr_t last_former_version, struct words *running)
{
    SCOPED_WORDS addresses = {0};
    list_return_addresses(info, &addresses);
    running->failed = addresses.failed;
    for (size_t index = 0; index < addresses.count; index++) {
        uintptr_t function, version;
        if (CALL(info, GET_FUNCTION_FROM_IP, addresses.items[index], &function, &version) >= 0 &&
            version <= last_former_version)
            words_add(running, function);
    }
    words_sort(running);
}

/* NULL if the function's assembly is not tracked. */
static const struct tracked *find_owner(const struct profiler *profiler, uintptr_t function,
                                        uint32_t *token)
{
    uintptr_t module;
    return CALL(profiler->info, GET_FUNCTION_INFO, function, NULL, &module, token) < 0
               ? NULL
               : link_find(&profiler->link, module);
}

/* A look fails during a collection. Former code only ever leaves the stacks, so any look will do.
 */
static void wait_for_calls(const struct profiler *profiler, uintptr_t last_former_version,
                           struct words *running)
{
    running->failed = true;
    for (size_t round = 0, before = SIZE_MAX, steady = 0;
         steady < STEADY_ROUNDS && round < ROUND_LIMIT * (running->failed ? 4 : 1); round++) {
        poll(NULL, 0, ROUND_MILLISECONDS);
        SCOPED_WORDS look = {0};
        list_former_code(profiler->info, last_former_version, &look);
        if (look.failed)
            continue;
        size_t tracked = 0;
        for (size_t index = 0; index < look.count; index++)
            tracked += find_owner(profiler, look.items[index], &(uint32_t){0}) != NULL;
        steady = take(before, tracked) == tracked ? steady + 1 : 0;
        look = take(*running, look);
    }
}

/* The functions that the runtime compiles anew when something inlined into them is rewritten. */
static void list_replaceable(com_object info, struct words *functions)
{
    SCOPED_WORDS compiled = {0};
    words_enumerate(&compiled, info, ENUMERATE_COMPILED_FUNCTIONS, 2);
    for (size_t index = 0; index + 1 < compiled.count; index += 2) {
        int32_t is_dynamic;
        if (CALL(info, IS_FUNCTION_DYNAMIC, compiled.items[index], &is_dynamic) >= 0 && !is_dynamic)
            words_add(functions, compiled.items[index]);
    }
    words_sort(functions);
}

/* 0 for a generic method, and for one whose class is not loaded, which nothing can have inlined. */
static uintptr_t function_of(com_object info, const struct tracked *assembly, uint32_t token)
{
    uintptr_t function;
    return CALL(info, GET_FUNCTION_FROM_TOKEN, assembly->handle, token, &function) < 0 ? 0
                                                                                       : function;
}

/* `inlined` has no function twice. If it has failed, it may have held any. */
static void mark_functions(com_object info, const struct tracked *assembly,
                           const struct words *inlined, enum point_state reason)
{
    size_t named = 0;
    for (uint32_t row = 1; row <= assembly->method_rows && (inlined->count || inlined->failed);
         row++) {
        uintptr_t function = function_of(info, assembly, METHOD_TOKEN_BASE + row);
        const struct managed_point *method = tracked_method(assembly, METHOD_TOKEN_BASE + row);
        bool is_inlined = words_hold(inlined, function);
        named += is_inlined;
        if (method && (is_inlined ||
                       (inlined->failed && function && (method->flags & METHOD_MAY_BE_INLINED))))
            assembly->reasons[method->slot] = reason;
    }
    if (inlined->failed || named < inlined->count)
        tracked_give_up(assembly, METHOD_IS_GENERIC | METHOD_MAY_BE_INLINED, reason);
}

static void mark_inlined(struct profiler *profiler, const struct tracked *assembly, size_t field,
                         const struct words *running, const struct words *replaceable)
{
    SCOPED_WORDS pairs = {0};
    SCOPED_WORDS in_running = {0};
    SCOPED_WORDS in_dynamic = {0};
    in_running.failed = !field || !inlining_read(field, assembly->handle, &pairs);
    for (size_t index = 0; !in_running.failed && index + 1 < pairs.count; index += 2) {
        if (words_hold(running, pairs.items[index + 1]))
            words_add(&in_running, pairs.items[index]);
        else if (!words_hold(replaceable, pairs.items[index + 1]))
            words_add(&in_dynamic, pairs.items[index]);
    }
    words_sort(&in_running);
    words_sort(&in_dynamic);
    mark_functions(profiler->info, assembly, &in_running, POINT_ALREADY_RUNNING);
    mark_functions(profiler->info, assembly, &in_dynamic, POINT_NOT_REWRITTEN);
    if (in_dynamic.count)
        link_ask(&profiler->link, MANAGED_NOTE, 0, 0,
                 "methods that were inlined into dynamic code before the attach are unobserved; "
                 "launch the program to watch them");
    if (in_running.failed)
        link_ask(&profiler->link, MANAGED_NOTE, 0, 0,
                 "the runtime does not show what it inlined before the attach, so methods that it "
                 "may have inlined are unobserved; launch the program to watch them");
}

static void mark_method(const struct tracked *assembly, uint32_t token)
{
    const struct managed_point *method = tracked_method(assembly, token);
    if (method)
        assembly->reasons[method->slot] = POINT_ALREADY_RUNNING;
}

/* ReadyToRun code was compiled elsewhere, and its image tells what it has inlined. */
static void mark_running(const struct profiler *profiler, uintptr_t function)
{
    uint32_t token;
    const struct tracked *owner = find_owner(profiler, function, &token);
    if (!owner)
        return;
    mark_method(owner, token);
    struct point_list copies = tracked_points(owner, LIST_INLINED, token);
    for (const struct tracked *other = profiler->link.assemblies; other; other = other->next) {
        if (other != owner &&
            !((owner->options & MANAGED_INLINES_OTHERS) && (other->options & MANAGED_PRECOMPILED)))
            continue;
        list_each(copy, copies)
            mark_method(other, copy->inlinee);
        if (owner->options & MANAGED_INLINING_UNKNOWN)
            tracked_give_up(other, METHOD_MAY_BE_INLINED, POINT_ALREADY_RUNNING);
    }
}

void stale_mark(struct profiler *profiler, uintptr_t last_former_version)
{
    struct link *link = &profiler->link;
    SCOPED_WORDS running = {0};
    SCOPED_WORDS replaceable = {0};
    wait_for_calls(profiler, last_former_version, &running);
    list_replaceable(profiler->info, &replaceable);
    size_t field = inlining_find_field(profiler);
    for (const struct tracked *assembly = link->assemblies; assembly; assembly = assembly->next) {
        mark_inlined(profiler, assembly, field, &running, &replaceable);
        if (running.failed)
            tracked_give_up(assembly, 0, POINT_ALREADY_RUNNING);
    }
    for (size_t index = 0; index < running.count; index++)
        mark_running(profiler, running.items[index]);
}
