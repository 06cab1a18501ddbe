/*
 * The Mono profiler module. Mono counts sequence points in memory of its own, so a thread copies
 * what is new into the buffer. It also writes the names of compiled methods to a perf map.
 */
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/thread.h"
#include "user/runtimes/inside/link.h"
#include "user/runtimes/inside/mono_api.h"

#define COPY_INTERVAL (250 * MILLISECOND)

enum {
    COPY_SHARE = 20, /* copying takes no more than one part in this many of the time */
    BUCKET_COUNT = 1 << 14,
};

/* One compiled form of a tracked method. A generic method has several. */
struct compiled {
    struct compiled *next;
    mono_method *method;
    const struct tracked *assembly;
    const struct managed_point *planned;
    struct point_list points;
    int compilations;
    bool has_counters, is_checked;
    struct {
        uint32_t copied;
        bool is_counted;
    } seen[];
};

/* Mono hands it to each callback, but not to the destructor. `buckets` are under list_lock. */
static struct {
    struct link link;
    mono_profiler *handle;
    pid_t pid;
    int perf_map;
    bool is_shutting_down, has_ended;
    struct compiled *buckets[BUCKET_COUNT];
} agent;

/* Mono gives the coverage callback no context; list_lock guards it. */
static struct compiled *being_copied;

static const struct managed_point *find_planned(mono_method *method,
                                                const struct tracked **assembly)
{
    *assembly =
        link_find(&agent.link, (uintptr_t)mono_class_get_image(mono_method_get_class(method)));
    return *assembly ? tracked_method(*assembly, mono_method_get_token(method)) : NULL;
}

/* NULL for a method that is not tracked. */
static struct compiled *find_compiled(mono_method *method)
{
    struct compiled **bucket = &agent.buckets[(uintptr_t)method / 16 % BUCKET_COUNT];
    for (struct compiled *compiled = *bucket; compiled; compiled = compiled->next)
        if (compiled->method == method)
            return compiled;
    const struct tracked *assembly;
    const struct managed_point *planned = find_planned(method, &assembly);
    if (!planned || agent.has_ended)
        return NULL;
    struct point_list points = tracked_points(assembly, LIST_SEQUENCE_POINTS, planned->token);
    struct compiled *compiled =
        calloc(1, sizeof(*compiled) + points.count * sizeof(*compiled->seen));
    if (!compiled) {
        assembly->reasons[planned->slot] = POINT_NOT_REWRITTEN;
        return NULL;
    }
    *compiled = (struct compiled){*bucket, method, assembly, planned, points, 0, false, false};
    return *bucket = compiled;
}

static int compare_offset(const void *offset, const void *point)
{
    uint32_t wanted = *(const uint32_t *)offset,
             own = ((const struct managed_point *)point)->offset;
    return (wanted > own) - (wanted < own);
}

static void copy_counter(void *context, const struct mono_coverage *data)
{
    (void)context;
    struct compiled *compiled = being_copied;
    const struct managed_point *point =
        bsearch(&data->offset, compiled->points.points, compiled->points.count, sizeof(*point),
                compare_offset);
    if (!point)
        return;
    size_t index = point - compiled->points.points;
    compiled->seen[index].is_counted = true;
    /* Mono's counters have 32 bits, and are copied long before they come round. */
    uint32_t more = data->counter - take(compiled->seen[index].copied, data->counter);
    if (more)
        __atomic_fetch_add(&compiled->assembly->counters[point->slot], more, __ATOMIC_RELAXED);
}

static void copy_method(struct compiled *compiled)
{
    if (!compiled->compilations || !compiled->points.count)
        return;
    being_copied = compiled;
    mono_profiler_get_coverage_data(agent.handle, compiled->method, copy_counter);
    if (take(compiled->is_checked, true))
        return;
    for (size_t index = 0; index < compiled->points.count; index++)
        if (!compiled->seen[index].is_counted)
            compiled->assembly->reasons[compiled->points.points[index].slot] = POINT_NO_SAFE_SITE;
}

static void copy_all(void)
{
    HOLD(agent.link.list_lock);
    for (size_t bucket = 0; bucket < BUCKET_COUNT; bucket++)
        for (struct compiled *compiled = agent.buckets[bucket]; compiled; compiled = compiled->next)
            copy_method(compiled);
}

/*
 * Lets go of what may be freed with an image, or of all for NULL. That takes in every instance of
 * a generic method, as the image may have given it a type argument.
 */
static void let_go(const void *image)
{
    HOLD(agent.link.list_lock);
    for (size_t bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        for (struct compiled **place = &agent.buckets[bucket], *compiled; (compiled = *place);) {
            bool is_own = !image || compiled->assembly->handle == (uintptr_t)image;
            if (!is_own && !(compiled->planned->flags & METHOD_IS_GENERIC)) {
                place = &compiled->next;
                continue;
            }
            copy_method(compiled);
            if (!is_own && !agent.is_shutting_down)
                compiled->assembly->reasons[compiled->planned->slot] = POINT_PROBE_LOST;
            free(take(*place, compiled->next));
        }
    }
}

/* The last copy. Until it is made, the buffer says that its last hits may be missing. */
static void conclude(void)
{
    HOLD(agent.link.lock);
    pthread_mutex_lock(&agent.link.list_lock);
    bool had_ended = take(agent.has_ended, true);
    let_go(NULL);
    pthread_mutex_unlock(&agent.link.list_lock);
    if (!had_ended && agent.link.buffer && agent.link.buffer->gap == POINT_PROCESS_MISSED)
        agent.link.buffer->gap = 0;
}

static void *serve(void *context)
{
    (void)context;
    prctl(PR_SET_NAME, "covtrace");
    for (int64_t pause = COPY_INTERVAL;;) {
        bool has_command = descriptor_wait(agent.link.commands, POLLIN, clock_now() + pause);
        int64_t began = clock_now();
        if (!has_command)
            copy_all();
        else if (!link_obey(&agent.link, copy_all))
            break;
        pause = COPY_INTERVAL + (clock_now() - began) * COPY_SHARE;
    }
    conclude();
    HOLD(agent.link.lock);
    link_close(&agent.link);
    return NULL;
}

/* A PDB is an image too. It comes and goes under a lock that copying needs, so it takes none here.
 */
static bool is_assembly(mono_image *image)
{
    return !mono_image_is_dynamic(image) && mono_image_get_table_rows(image, MONO_MODULE_TABLE);
}

static void on_image_loaded(void *context, mono_image *image)
{
    (void)context;
    if (!is_assembly(image))
        return;
    HOLD(agent.link.lock);
    if (agent.has_ended)
        return;
    /* One that is loaded from memory has an address in place of a path. */
    const char *path = mono_image_get_filename(image);
    const struct tracked *assembly = link_track(
        &agent.link, (uintptr_t)image, 0, *path == '/' ? path : mono_image_get_name(image) ?: path);
    if (!assembly)
        return;
    list_each(branch, assembly->lists[LIST_BRANCH_POINTS])
        assembly->reasons[branch->slot] = POINT_NOT_REWRITTEN;
    if (assembly->lists[LIST_BRANCH_POINTS].count)
        link_ask(&agent.link, MANAGED_NOTE, 0, 0,
                 "Mono counts no branches, so they are unobserved");
    link_ask(&agent.link, MANAGED_ARMED, 0, 0, "");
}

static void on_image_unloading(void *context, mono_image *image)
{
    (void)context;
    if (!is_assembly(image))
        return;
    HOLD(agent.link.lock);
    let_go(image);
    link_forget(&agent.link, (uintptr_t)image);
}

static void on_shutdown_begun(void *context)
{
    (void)context;
    agent.is_shutting_down = true;
}

static void on_shutdown_ended(void *context)
{
    (void)context;
    conclude();
}

/* An unhandled exception ends the process with no shutdown. */
static __attribute__((destructor)) void on_exit_called(void)
{
    if (agent.pid == getpid())
        conclude();
}

static int32_t wants_counters(void *context, mono_method *method)
{
    (void)context;
    HOLD(agent.link.list_lock);
    struct compiled *compiled = find_compiled(method);
    if (compiled)
        compiled->has_counters = true;
    return compiled != NULL;
}

static uint32_t wants_entries(void *context, mono_method *method)
{
    (void)context;
    HOLD(agent.link.list_lock);
    const struct tracked *assembly;
    const struct managed_point *planned = find_planned(method, &assembly);
    return planned && (planned->flags & (METHOD_PROBES_ENTRY | METHOD_IS_TEST)) ? MONO_ON_ENTRY : 0;
}

/* Counts the entry, unless the method is a test whose span has yet to begin. */
static bool count_entry(mono_method *method, bool has_span, uint32_t *id, uint32_t *slot)
{
    HOLD(agent.link.list_lock);
    const struct tracked *assembly;
    const struct managed_point *planned = find_planned(method, &assembly);
    if (planned && (planned->flags & METHOD_IS_TEST) && !has_span) {
        *id = assembly->id;
        *slot = planned->slot;
        return false;
    }
    if (planned)
        __atomic_fetch_add(&assembly->counters[planned->slot], 1, __ATOMIC_RELAXED);
    return true;
}

static void on_entry(void *context, mono_method *method, void *call)
{
    (void)context, (void)call;
    uint32_t id, slot;
    if (count_entry(method, false, &id, &slot))
        return;
    HOLD(agent.link.lock);
    link_ask(&agent.link, MANAGED_BEGIN_TEST, id, slot, "");
    count_entry(method, true, &id, &slot);
}

static void publish_name(mono_method *method, mono_code *code)
{
    char *name = mono_method_full_name(method, false), *line;
    int length = asprintf(&line, "%lx %x %s\n", (uintptr_t)mono_jit_info_get_code_start(code),
                          mono_jit_info_get_code_size(code), name);
    mono_free(name);
    if (length < 0)
        return;
    (void)!write(agent.perf_map, line, length);
    free(line);
}

static void on_compiled(void *context, mono_method *method, mono_code *code)
{
    (void)context;
    if (agent.perf_map >= 0)
        publish_name(method, code);
    HOLD(agent.link.list_lock);
    struct compiled *compiled = find_compiled(mono_jit_info_get_method(code));
    if (!compiled)
        return;
    /* Code that was compiled ahead of time has no counters, and may have inlined any method. */
    if (!compiled->has_counters)
        tracked_give_up(compiled->assembly, 0, POINT_NOT_REWRITTEN);
    /* Each compilation, as for another domain, replaces the counters that Mono shows. */
    if (compiled->compilations++) {
        compiled->assembly->reasons[compiled->planned->slot] = POINT_PROBE_LOST;
        for (size_t index = 0; index < compiled->points.count; index++)
            compiled->seen[index].copied = 0;
    }
}

static void begin_coverage(void)
{
    pthread_t thread;
    agent.link.buffer->gap = POINT_PROCESS_MISSED;
    if (!mono_profiler_enable_coverage() || thread_start(&thread, serve, NULL)) {
        link_close(&agent.link);
        return;
    }
    agent.pid = getpid();
    mono_profiler_set_coverage_filter_callback(agent.handle, wants_counters);
    mono_profiler_set_call_instrumentation_filter_callback(agent.handle, wants_entries);
    mono_profiler_set_method_enter_callback(agent.handle, on_entry);
    mono_profiler_set_image_loaded_callback(agent.handle, on_image_loaded);
    mono_profiler_set_image_unloading_callback(agent.handle, on_image_unloading);
    mono_profiler_set_runtime_shutdown_begin_callback(agent.handle, on_shutdown_begun);
    mono_profiler_set_runtime_shutdown_end_callback(agent.handle, on_shutdown_ended);
    HOLD(agent.link.lock);
    link_ask(&agent.link, MANAGED_ARMED, 0, 0, "");
}

__attribute__((visibility("default"))) void mono_profiler_init_covtrace(const char *arguments)
{
    (void)arguments;
    if (agent.handle)
        return;
    link_init(&agent.link);
    agent.perf_map = -1;
    agent.handle = mono_profiler_create(&agent);
    mono_profiler_set_jit_done_callback(agent.handle, on_compiled);
    if (getenv(MANAGED_NAMES_VARIABLE)) {
        char path[64];
        snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
        unlink(path);
        agent.perf_map = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
    }
    if (link_open_launched(&agent.link))
        begin_coverage();
}
