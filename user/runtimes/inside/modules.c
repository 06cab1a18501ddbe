/*
 * Has CoreCLR compile the methods of tracked modules anew, and gives them back at the end. The
 * runtime asks for a method's new body at its next call, so one that never runs costs nothing.
 */
#include <uchar.h>

#include "user/runtimes/dotnet/utf16.h"
#include "user/runtimes/inside/coreclr.h"
#include "user/runtimes/inside/rewrite.h"

enum {
    MODULE_IS_DYNAMIC = 0x04,
    MODULE_IS_COLLECTIBLE = 0x08,
    OPEN_FOR_WRITING = 1,
    BLOCK_INLINING_AND_TELL_OF_INLINERS = 3,
    /* IMetaDataEmit, IMetaDataAssemblyEmit and ICorProfilerFunctionControl */
    DEFINE_TYPE_REFERENCE = 12,
    DEFINE_MEMBER_REFERENCE = 14,
    GET_TOKEN_FROM_SIGNATURE = 23,
    DEFINE_ASSEMBLY_REFERENCE = 4,
    SET_BODY = 4,
    SET_OFFSET_MAP = 5,
};

static const struct guid emit_interface = {
    0xba3fee4c, 0xecb9, 0x4e41, {0x83, 0xb7, 0x18, 0x3f, 0xa4, 0x1c, 0xd8, 0x59}};
static const struct guid assembly_emit_interface = {
    0x211ef15b, 0x5317, 0x4438, {0xb1, 0x96, 0xde, 0xc8, 0x7b, 0x88, 0x76, 0x93}};

static void com_release(com_object *object)
{
    if (*object)
        CALL(*object, RELEASE);
}

/* long Interlocked.Increment(ref long), which the compiler turns into one instruction. */
static bool refer_to_increment(com_object emit, uint32_t *token)
{
    static const uint8_t key_token[] = {0x7c, 0xec, 0x85, 0xd7, 0xbe, 0xa7, 0x79, 0x8e};
    static const uint8_t signature[] = {0x00, 0x01, 0x0a, 0x10, 0x0a};
    static const uint64_t any_version[8];
    SCOPED(com_release) com_object assemblies = NULL;
    uint32_t library, type;
    return CALL(emit, QUERY_INTERFACE, &assembly_emit_interface, &assemblies) >= 0 &&
           CALL(assemblies, DEFINE_ASSEMBLY_REFERENCE, key_token, sizeof(key_token),
                u"System.Private.CoreLib", any_version, NULL, 0, 0, &library) >= 0 &&
           CALL(emit, DEFINE_TYPE_REFERENCE, library, u"System.Threading.Interlocked", &type) >=
               0 &&
           CALL(emit, DEFINE_MEMBER_REFERENCE, type, u"Increment", signature, sizeof(signature),
                token) >= 0;
}

/* Plain flags need no tokens, and leave the module's metadata as it is. */
static bool add_tokens(const struct profiler *profiler, struct tracked *assembly)
{
    static const uint8_t native_call[] = {0x01, 0x01, 0x01, 0x18}; /* cdecl void (nint) */
    uint32_t options = profiler->link.options;
    if (!options)
        return true;
    SCOPED(com_release) com_object emit = NULL;
    if (CALL(profiler->info, GET_MODULE_METADATA, assembly->handle, OPEN_FOR_WRITING,
             &emit_interface, &emit) < 0 ||
        ((options & MANAGED_COUNTS) && !refer_to_increment(emit, &assembly->increment_token)) ||
        ((options & MANAGED_TESTS) && CALL(emit, GET_TOKEN_FROM_SIGNATURE, native_call,
                                           sizeof(native_call), &assembly->test_token) < 0))
        return false;
    return CALL(profiler->info, APPLY_METADATA, assembly->handle) >= 0;
}

/* Takes pairs of a module and a token. */
static bool request(const struct profiler *profiler, const struct words *pairs, bool reverts)
{
    uint32_t count = pairs->count / 2;
    SCOPED_MEMORY uintptr_t *modules = calloc(count + 1, sizeof(*modules));
    SCOPED_MEMORY uint32_t *tokens = calloc(count + 1, sizeof(*tokens));
    SCOPED_MEMORY hresult *results = calloc(count + 1, sizeof(*results));
    if (!count || !modules || !tokens || !results)
        return false;
    for (size_t index = 0; index < count; index++) {
        modules[index] = pairs->items[2 * index];
        tokens[index] = pairs->items[2 * index + 1];
    }
    return (reverts ? CALL(profiler->info, REQUEST_REVERT, count, modules, tokens, results)
                    : CALL(profiler->info, REQUEST_REJIT_WITH_INLINERS,
                           BLOCK_INLINING_AND_TELL_OF_INLINERS, count, modules, tokens)) >= 0;
}

static void add_pair(struct words *pairs, uintptr_t module, uint32_t token)
{
    words_add(pairs, module);
    words_add(pairs, token);
}

/* Any precompiled method may hold a copy of a tracked one, so none of them stays in use. */
static void list_methods(const struct profiler *profiler, const struct tracked *assembly,
                         struct words *pairs)
{
    list_each(method, assembly->lists[LIST_METHODS])
        add_pair(pairs, assembly->handle, method->token);
    if (!(assembly->options & MANAGED_PRECOMPILED))
        return;
    for (uint32_t row = 1; row <= assembly->method_rows; row++) {
        uint32_t token = METHOD_TOKEN_BASE + row, size;
        const uint8_t *body;
        if (!tracked_method(assembly, token) &&
            CALL(profiler->info, GET_IL_FUNCTION_BODY, assembly->handle, token, &body, &size) >= 0)
            add_pair(pairs, assembly->handle, token);
    }
}

static bool instrument(struct profiler *profiler, struct tracked *assembly)
{
    SCOPED_WORDS pairs = {0};
    list_methods(profiler, assembly, &pairs);
    return !pairs.failed && add_tokens(profiler, assembly) && request(profiler, &pairs, false);
}

/* An instance of a generic method for a collectible type is collectible too. */
static void distrust_generics(const struct link *link)
{
    for (const struct tracked *assembly = link->assemblies; assembly; assembly = assembly->next)
        tracked_give_up(assembly, METHOD_IS_GENERIC, POINT_NOT_REWRITTEN);
}

void modules_track(struct profiler *profiler, uintptr_t module)
{
    char16_t name[PATH_MAX];
    char path[PATH_MAX];
    uintptr_t address, owner;
    uint32_t length, flags;
    struct link *link = &profiler->link;
    if (!link->buffer ||
        CALL(profiler->info, GET_MODULE_INFO, module, &address, PATH_MAX, &length, name, &owner,
             &flags) < 0 ||
        (flags & MODULE_IS_DYNAMIC))
        return;
    struct reader text = reader_make(name, (length < PATH_MAX ? length : PATH_MAX) * sizeof(*name));
    utf16_read(&text, path, sizeof(path));
    if (strcmp(basename(path), "System.Private.CoreLib.dll") == 0)
        profiler->core_library = module;

    struct tracked *assembly = link_track(link, module, address, path);
    if (assembly && ((flags & MODULE_IS_COLLECTIBLE) || !instrument(profiler, assembly))) {
        tracked_give_up(assembly, 0, POINT_NOT_REWRITTEN);
        link_forget(link, module);
    }
    profiler->has_collectible |= (flags & MODULE_IS_COLLECTIBLE) != 0;
    if (profiler->has_collectible)
        distrust_generics(link);
    if (assembly && !profiler->is_attaching)
        link_ask(link, MANAGED_ARMED, 0, 0, "");
}

void modules_forget(struct profiler *profiler, uintptr_t module)
{
    link_forget(&profiler->link, module);
    HOLD(profiler->link.list_lock);
    struct words *pairs = &profiler->versioned;
    size_t count = take(pairs->count, 0);
    for (size_t index = 0; index + 1 < count; index += 2)
        if (pairs->items[index] != module)
            add_pair(pairs, pairs->items[index], pairs->items[index + 1]);
}

/* Inliners go back to their former code too, which is the faster for what it has inlined. */
void modules_revert(struct profiler *profiler)
{
    struct link *link = &profiler->link;
    pthread_mutex_lock(&link->list_lock);
    SCOPED_WORDS pairs = take(profiler->versioned, (struct words){0});
    pthread_mutex_unlock(&link->list_lock);
    for (const struct tracked *assembly = link->assemblies; assembly; assembly = assembly->next)
        list_methods(profiler, assembly, &pairs);
    if (pairs.count && (!request(profiler, &pairs, true) || pairs.failed))
        link_ask(link, MANAGED_NOTE, 0, 0, "the runtime kept probes in some methods");
}

void modules_rewrite(struct profiler *profiler, uintptr_t module, uint32_t token,
                     com_object control, void (*begin_test)(uint64_t *counter))
{
    const uint8_t *body = NULL;
    uint32_t size = 0;
    CALL(profiler->info, GET_IL_FUNCTION_BODY, module, token, &body, &size);
    HOLD(profiler->link.list_lock);
    const struct tracked *assembly = link_find(&profiler->link, module);
    const struct managed_point *method = assembly ? tracked_method(assembly, token) : NULL;
    if (!method) {
        add_pair(&profiler->versioned, module, token);
        return;
    }
    struct rewrite_options options = {assembly, method, profiler->link.options & MANAGED_COUNTS,
                                      begin_test};
    bool has_tokens = (!options.counts || assembly->increment_token) &&
                      (!(method->flags & METHOD_IS_TEST) || assembly->test_token);
    SCOPED(rewritten_deinit) struct rewritten result = {0};
    if (has_tokens && rewrite_method(&result, reader_make(body, size), &options) &&
        CALL(control, SET_BODY, result.size, result.body) >= 0)
        CALL(control, SET_OFFSET_MAP, result.offset_count, result.offsets);
    else
        assembly->reasons[method->slot] = POINT_NOT_REWRITTEN;
}
