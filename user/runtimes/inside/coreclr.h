/* The parts of CoreCLR's profiling interfaces that the agent uses, and the agent's state. */
#pragma once

#include "symbolize/metadata.h"
#include "user/runtimes/dotnet/guid.h"
#include "user/runtimes/inside/link.h"

/* An object is a pointer to its table of methods. A negative result is a failure. */
typedef int32_t hresult;
typedef hresult (*com_method)();
typedef const com_method *const *com_object;

/* Arguments go unconverted, so each must have the size of its parameter. */
#define CALL(object, slot, ...) ((*(object))[slot](object, ##__VA_ARGS__))

enum com_slot {
    QUERY_INTERFACE = 0,
    RELEASE = 2,
    ENUMERATOR_NEXT = 7,
};

/* Of ICorProfilerInfo10. */
enum info_slot {
    GET_FUNCTION_FROM_TOKEN = 8,
    GET_FUNCTION_INFO = 15,
    SET_EVENT_MASK = 16,
    GET_MODULE_METADATA = 21,
    GET_IL_FUNCTION_BODY = 22,
    DO_STACK_SNAPSHOT = 36,
    ENUMERATE_MODULES = 66,
    GET_MODULE_INFO = 70,
    ENUMERATE_THREADS = 71,
    REQUEST_REVERT = 74,
    GET_FUNCTION_FROM_IP = 76,
    ENUMERATE_COMPILED_FUNCTIONS = 79,
    APPLY_METADATA = 84,
    IS_FUNCTION_DYNAMIC = 87,
    REQUEST_REJIT_WITH_INLINERS = 96,
    SUSPEND_RUNTIME = 97,
    RESUME_RUNTIME = 98,
};

/* A list of numbers, or of records of several, that notes when it could not grow. */
struct words {
    uintptr_t *items;
    size_t count, capacity;
    bool failed;
};

struct profiler {
    com_object info;
    struct link link;
    int door;
    bool is_shut_down, is_attaching, has_collectible;
    uintptr_t core_library;
    uintptr_t newest_version; /* of the rewritten methods that have been compiled */
    struct words versioned;   /* module and token of each method to revert; under list_lock */
};

/* words.c */
void words_add(struct words *words, uintptr_t word);
void words_sort(struct words *words); /* and drops repeats */
bool words_hold(const struct words *sorted, uintptr_t word);
void words_deinit(struct words *words);
#define SCOPED_WORDS SCOPED(words_deinit) struct words

/* Adds what one of the runtime's enumerators yields, `width` words for each item. */
void words_enumerate(struct words *words, com_object info, enum info_slot slot, size_t width);

/* modules.c: all but modules_rewrite need the link's lock. */
void modules_track(struct profiler *profiler, uintptr_t module);
void modules_forget(struct profiler *profiler, uintptr_t module);
void modules_revert(struct profiler *profiler);
void modules_rewrite(struct profiler *profiler, uintptr_t module, uint32_t token,
                     com_object control, void (*begin_test)(uint64_t *counter));

/* stale.c: after an attach, finds the methods whose former code can still run. */
void stale_mark(struct profiler *profiler, uintptr_t last_former_version);

/* inlining.c: the offset of the field that leads to a module's record of inlining, or 0. */
size_t inlining_find_field(const struct profiler *profiler);

/* Gives pairs of an inlined function and its inliner, 0 if that is unknown. False if in doubt. */
bool inlining_read(size_t field, uintptr_t module, struct words *pairs);
