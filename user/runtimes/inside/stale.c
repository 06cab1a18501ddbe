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

/* The reason of the function's method, or NULL if that is not tracked. */
static uint8_t *reason_of(const struct profiler *profiler, uintptr_t function)
{
    uintptr_t module;
    uint32_t token;
    if (CALL(profiler->info, GET_FUNCTION_INFO, function, NULL, &module, &token) < 0)
        return NULL;
    const struct tracked *assembly = link_find(&profiler->link, module);
    const struct managed_point *method = assembly ? tracked_method(assembly, token) : NULL;
    return method ? &assembly->reasons[method->slot] : NULL;
}

static void wait_for_calls(const struct profiler *profiler, uintptr_t last_former_version,
                           struct words *running)
{
    for (size_t round = 0, before = SIZE_MAX, steady = 0; round < ROUND_LIMIT; round++) {
        poll(NULL, 0, ROUND_MILLISECONDS);
        words_deinit(running);
        list_former_code(profiler->info, last_former_version, running);
        size_t tracked = 0;
        for (size_t index = 0; index < running->count; index++)
            tracked += reason_of(profiler, running->items[index]) != NULL;
        steady = take(before, tracked) == tracked && !running->failed ? steady + 1 : 0;
        if (steady == STEADY_ROUNDS)
            return;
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

/* ReadyToRun code was compiled elsewhere, and its image tells what it has inlined. */
static void mark_precompiled(com_object info, const struct tracked *assembly,
                             const struct words *running)
{
    SCOPED_WORDS tokens = {0};
    for (size_t index = 0; index < running->count; index++) {
        uintptr_t module;
        uint32_t token;
        if (CALL(info, GET_FUNCTION_INFO, running->items[index], NULL, &module, &token) >= 0 &&
            module == assembly->handle)
            words_add(&tokens, token);
    }
    words_sort(&tokens);
    if (!tokens.count && !tokens.failed)
        return;
    list_each(method, assembly->lists[LIST_METHODS])
    {
        SCOPED_WORDS inliners = {0};
        int32_t is_incomplete;
        com_object enumerator;
        inliners.failed = CALL(info, ENUMERATE_PRECOMPILED_INLINERS, assembly->handle,
                               assembly->handle, method->token, &is_incomplete, &enumerator) < 0;
        if (!inliners.failed)
            words_drain(&inliners, enumerator, 2);
        bool is_stale =
            (inliners.failed || tokens.failed) && (method->flags & METHOD_MAY_BE_INLINED);
        for (size_t index = 1; index < inliners.count; index += 2)
            is_stale |= words_hold(&tokens, (uint32_t)inliners.items[index]);
        if (is_stale)
            assembly->reasons[method->slot] = POINT_ALREADY_RUNNING;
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
        if (assembly->is_precompiled)
            mark_precompiled(profiler->info, assembly, &running);
        if (running.failed)
            tracked_give_up(assembly, 0, POINT_ALREADY_RUNNING);
    }
    for (size_t index = 0; index < running.count; index++) {
        uint8_t *reason = reason_of(profiler, running.items[index]);
        if (reason)
            *reason = POINT_ALREADY_RUNNING;
    }
}
