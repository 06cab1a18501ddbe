/*
 * The CoreCLR profiler: its entry points, its callbacks and its thread. A profiler that rewrites
 * code can never be unloaded, so between recordings it waits at its door for the next one.
 */
#include "user/runtimes/inside/coreclr.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/channel.h"
#include "base/thread.h"

#define NO_INTERFACE ((hresult)0x80004002U)
#define CANCEL_ACTIVATION ((hresult)0x80131375U)

enum {
    /* Module loads, compilations, ReJIT and stack snapshots. */
    EVENTS = 0x04 | 0x20 | 0x40000 | 0x10000000,
    CALLBACK_COUNT = 89,
};

static const struct guid info_interface = {
    0x2f1b5152, 0xc869, 0x40c9, {0xaa, 0x5f, 0x3a, 0xbe, 0x02, 0x6b, 0xd7, 0x20}};

/* IUnknown, and ICorProfilerCallback to ICorProfilerCallback4, by the first part of their ids. */
static const uint32_t callback_interfaces[] = {0, 0x176fbed1, 0x8a8cc829, 0x4fd2ed52, 0x7b63b2e3};

/* Rewritten code calls begin_test() with no context, and a process has one profiler. */
static struct profiler profiler;

static __attribute__((constructor)) void on_loaded(void)
{
    link_init(&profiler.link);
    profiler.door = -1;
}

static void begin_test(uint64_t *counter)
{
    struct link *link = &profiler.link;
    HOLD(link->lock);
    const struct tracked *owner = NULL;
    for (const struct tracked *assembly = link->assemblies; assembly; assembly = assembly->next)
        if (assembly->counters <= counter && (!owner || assembly->counters > owner->counters))
            owner = assembly;
    /* The counter may be one of an earlier recording. */
    if (owner && counter < link->buffer->counters + MANAGED_SLOT_LIMIT)
        link_ask(link, MANAGED_BEGIN_TEST, owner->id, counter - owner->counters, "");
}

static void attach(int socket)
{
    struct link *link = &profiler.link;
    HOLD(link->lock);
    if (link->buffer || profiler.is_shut_down) {
        close(socket);
        return;
    }
    if (!link_open(link, socket, ""))
        return;
    uintptr_t last_former_version = __atomic_load_n(&profiler.newest_version, __ATOMIC_SEQ_CST);
    SCOPED_WORDS modules = {0};
    words_enumerate(&modules, profiler.info, ENUMERATE_MODULES, 1);
    profiler.is_attaching = true;
    for (size_t index = 0; index < modules.count; index++)
        modules_track(&profiler, modules.items[index]);
    profiler.is_attaching = false;
    if (link->assemblies)
        stale_mark(&profiler, last_former_version);
    if (modules.failed)
        link_abandon(link);
    link_ask(link, MANAGED_ARMED, 0, 0, "");
}

static void detach(void)
{
    HOLD(profiler.link.lock);
    if (!profiler.is_shut_down)
        modules_revert(&profiler);
    link_close(&profiler.link);
}

static void *serve(void *context)
{
    (void)context;
    prctl(PR_SET_NAME, "covtrace");
    for (;;) {
        struct pollfd sources[] = {{profiler.link.commands, POLLIN, 0}, {profiler.door, POLLIN, 0}};
        poll(sources, COUNT_OF(sources), -1);
        SCOPED(descriptors_close) struct descriptors visitor = {0};
        if (sources[0].revents) {
            if (!link_obey(&profiler.link, NULL))
                detach();
        } else if (sources[1].revents & ~POLLIN) {
            profiler.door = -1;
        } else if (channel_receive(profiler.door, &(char){0}, 1, &visitor, 0) > 0 &&
                   visitor.count) {
            attach(take(visitor.numbers[0], -1));
        }
    }
    return NULL;
}

static bool open_door(void)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        return false;
    profiler.door = ends[0];
    char name[64];
    snprintf(name, sizeof(name), MANAGED_DOOR_FORMAT, MANAGED_VERSION, ends[1]);
    SCOPED_DESCRIPTOR int sign = memfd_create(name, MFD_CLOEXEC);
    return mmap(NULL, 1, PROT_NONE, MAP_SHARED, sign, 0) != MAP_FAILED;
}

/* Once the events are set the library stays loaded, so nothing after that may report a failure. */
static hresult subscribe(com_object runtime)
{
    return CALL(runtime, QUERY_INTERFACE, &info_interface, &profiler.info) < 0 ||
                   CALL(profiler.info, SET_EVENT_MASK, EVENTS) < 0
               ? (hresult)AGENT_CANNOT_REWRITE
               : 0;
}

static hresult start_serving(void)
{
    open_door();
    pthread_t thread;
    if (thread_start(&thread, serve, NULL)) {
        HOLD(profiler.link.lock);
        link_abandon(&profiler.link);
        link_close(&profiler.link);
    }
    return 0;
}

/* A process that outlives the recording, or is not followed, runs with no profiler at all. */
static hresult on_initialize(void *self, com_object runtime)
{
    (void)self;
    if (!link_open_launched(&profiler.link))
        return CANCEL_ACTIVATION;
    if (subscribe(runtime)) {
        link_close(&profiler.link);
        return CANCEL_ACTIVATION;
    }
    link_ask(&profiler.link, MANAGED_ARMED, 0, 0, "");
    return start_serving();
}

static hresult on_attach(void *self, com_object runtime, const void *data, uint32_t size)
{
    (void)self;
    if (size != sizeof(uint32_t) || memcmp(data, &(uint32_t){MANAGED_VERSION}, size) != 0)
        return (hresult)AGENT_VERSION_MISMATCH;
    return subscribe(runtime);
}

static hresult on_shutdown(void)
{
    HOLD(profiler.link.lock);
    profiler.is_shut_down = true;
    return 0;
}

/* None of the module's code runs until this returns. */
static hresult on_module_loaded(void *self, uintptr_t module, hresult status)
{
    (void)self;
    HOLD(profiler.link.lock);
    if (status >= 0)
        modules_track(&profiler, module);
    return 0;
}

static hresult on_module_unloading(void *self, uintptr_t module)
{
    (void)self;
    HOLD(profiler.link.lock);
    modules_forget(&profiler, module);
    return 0;
}

static hresult on_inlining(void *self, uintptr_t caller, uintptr_t callee, int32_t *is_allowed)
{
    (void)self, (void)caller, (void)callee;
    *is_allowed = true;
    return 0;
}

static hresult on_compiling_anew(void *self, uintptr_t function, uintptr_t version)
{
    (void)self, (void)function;
    uintptr_t newest = __atomic_load_n(&profiler.newest_version, __ATOMIC_SEQ_CST);
    while (version > newest &&
           !__atomic_compare_exchange_n(&profiler.newest_version, &newest, version, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        continue;
    return 0;
}

static hresult on_body_wanted(void *self, uintptr_t module, uint32_t token, com_object control)
{
    (void)self;
    modules_rewrite(&profiler, module, token, control, begin_test);
    return 0;
}

static hresult on_rewrite_failed(void *self, uintptr_t module, uint32_t token)
{
    (void)self;
    HOLD(profiler.link.list_lock);
    const struct tracked *assembly = link_find(&profiler.link, module);
    const struct managed_point *method = assembly ? tracked_method(assembly, token) : NULL;
    if (method)
        assembly->reasons[method->slot] = POINT_NOT_REWRITTEN;
    /* What an inliner holds of tracked methods is not known. */
    for (assembly = profiler.link.assemblies; assembly && !method; assembly = assembly->next)
        tracked_give_up(assembly, METHOD_MAY_BE_INLINED, POINT_NOT_REWRITTEN);
    return 0;
}

static hresult do_nothing(void)
{
    return 0;
}

/* The objects are static, so they count no references. */
static hresult keep_alive(void)
{
    return 1;
}

static hresult query_callback(void *self, const struct guid *wanted, void **object)
{
    *object = NULL;
    for (size_t index = 0; index < COUNT_OF(callback_interfaces); index++)
        if (wanted->first == callback_interfaces[index])
            *object = self;
    return *object ? 0 : NO_INTERFACE;
}

#pragma GCC diagnostic ignored "-Woverride-init"
static const com_method callback_methods[CALLBACK_COUNT] = {
    [0 ... CALLBACK_COUNT - 1] = do_nothing,
    [0] = query_callback,
    [1 ... 2] = keep_alive,
    [3] = on_initialize,
    [4] = on_shutdown,
    [14] = on_module_loaded,
    [15] = on_module_unloading,
    [28] = on_inlining,
    [80] = on_attach,
    [81] = start_serving,
    [83] = on_compiling_anew,
    [84] = on_body_wanted,
    [86] = on_rewrite_failed,
};
static const com_method *const callback = callback_methods;

static hresult query_factory(void *self, const struct guid *wanted, void **object)
{
    (void)wanted;
    *object = self;
    return 0;
}

static hresult create_instance(void *self, void *outer, const struct guid *wanted, void **object)
{
    (void)self, (void)outer;
    return query_callback((void *)&callback, wanted, object);
}

static const com_method factory_methods[] = {query_factory, keep_alive, keep_alive, create_instance,
                                             do_nothing};
static const com_method *const factory = factory_methods;

__attribute__((visibility("default"))) hresult
DllGetClassObject(const struct guid *class, const struct guid *wanted, void **object)
{
    if (memcmp(class, &AGENT_CLASS, sizeof(*class)) != 0)
        return NO_INTERFACE;
    return query_factory((void *)&factory, wanted, object);
}
