/* The profiler's two threads, and the segment that passes between them. */
#include "user/profiler/profiler.h"

#include <sys/eventfd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "symbolize/process.h"
#include "user/profiler/exporter.h"

#define DRAIN_PERIOD (100 * MILLISECOND)
#define POOL_DRAIN_PERIOD SECOND       /* a pool's runs for weeks, so its idle wake-ups count */
#define LOADER_DELAY (2 * MILLISECOND) /* from an exec until its libraries are likely mapped */
#define IDLE_FILE_LIFETIME (300 * SECOND)

struct profiler {
    struct profiler_options options;
    struct sampler *sampler;
    struct catalog *catalog;
    struct exporter exporter;
    int stop; /* an eventfd that tells the collector to end */
    pthread_t threads[2];
    size_t thread_count;

    /* The collector's own. */
    struct segment arrivals;
    uint64_t kernel_drops;
    pid_t *starting; /* processes that have just executed a program */
    int64_t boundary;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    struct segment collected;
    bool is_ready, ends_interval, is_last, is_abandoned;
};

static void on_record(void *context, const struct stack_record *record)
{
    struct profiler *profiler = context;
    if (record->kind == STACK_RECORD_EXEC) {
        catalog_load_process(profiler->catalog, record->pid);
        arrput(profiler->starting, record->pid);
    } else if (record->end == STACK_TABLE_PENDING && record->frame_count) {
        uint64_t outermost = record_frames(record)[record->frame_count - 1];
        catalog_load_wanted(profiler->catalog, stack_frame_file(outermost), record->pid);
    }
    segment_add(&profiler->arrivals, record);
}

/*
 * Offers what has arrived in exchange for the exporter's empty segment. While the exporter is busy
 * the arrivals go on growing, and an interval ends late; only the last offer waits.
 */
static void offer_segment(struct profiler *profiler, int64_t now, bool is_last)
{
    uint64_t drops = sampler_dropped(profiler->sampler);
    profiler->arrivals.dropped += drops - take(profiler->kernel_drops, drops);
    profiler->arrivals.ended = now;
    bool ends_interval = is_last || now >= profiler->boundary;
    if (!ends_interval && !arrlenu(profiler->arrivals.records))
        return;
    pthread_mutex_lock(&profiler->lock);
    while (is_last && profiler->is_ready)
        pthread_cond_wait(&profiler->changed, &profiler->lock);
    if (!profiler->is_ready) {
        profiler->arrivals = take(profiler->collected, profiler->arrivals);
        profiler->is_ready = true;
        profiler->ends_interval = ends_interval;
        profiler->is_last = is_last;
        pthread_cond_broadcast(&profiler->changed);
        while (profiler->boundary <= now)
            profiler->boundary += profiler->options.interval;
    }
    pthread_mutex_unlock(&profiler->lock);
}

static int64_t next_drain(const struct profiler *profiler)
{
    int64_t now = clock_now();
    int64_t period = profiler->options.pid ? DRAIN_PERIOD : POOL_DRAIN_PERIOD;
    int64_t deadline = now + (profiler->starting ? LOADER_DELAY : period);
    return profiler->boundary > now && profiler->boundary < deadline ? profiler->boundary
                                                                     : deadline;
}

static void *collect(void *context)
{
    struct profiler *profiler = context;
    for (bool stopping = false; !stopping;) {
        stopping = sampler_wait(profiler->sampler, profiler->stop, next_drain(profiler));
        SCOPED_ARRAY pid_t *started = take(profiler->starting, NULL);
        array_each(pid, started)
            catalog_load_process(profiler->catalog, *pid);
        int64_t now = clock_now();
        sampler_drain(profiler->sampler);
        offer_segment(profiler, now, stopping);
    }
    return NULL;
}

static void *export(void *context)
{
    struct profiler *profiler = context;
    for (bool is_last = false; !is_last;) {
        pthread_mutex_lock(&profiler->lock);
        while (!profiler->is_ready && !profiler->is_abandoned)
            pthread_cond_wait(&profiler->changed, &profiler->lock);
        pthread_mutex_unlock(&profiler->lock);
        if (!profiler->is_ready)
            break;

        is_last = profiler->is_last;
        int64_t ended = profiler->collected.ended;
        exporter_take(&profiler->exporter, &profiler->collected);
        if (profiler->ends_interval)
            exporter_end_interval(&profiler->exporter, ended, is_last);
        if (profiler->ends_interval && !is_last)
            catalog_evict(profiler->catalog,
                          ended - profiler->options.interval - IDLE_FILE_LIFETIME);

        pthread_mutex_lock(&profiler->lock);
        profiler->is_ready = false;
        pthread_cond_broadcast(&profiler->changed);
        pthread_mutex_unlock(&profiler->lock);
    }
    return NULL;
}

static int start_thread(struct profiler *profiler, void *(*run)(void *), struct error *error)
{
    if (thread_start(&profiler->threads[profiler->thread_count], run, profiler))
        return fail_errno(error, "cannot start a thread for the profiler");
    profiler->thread_count++;
    return 0;
}

/* Above its own limit the kernel would skip samples without a word. */
static int frequency_limit(void)
{
    SCOPED_STREAM FILE *setting = fopen("/proc/sys/kernel/perf_event_max_sample_rate", "re");
    int limit;
    return setting && fscanf(setting, "%d", &limit) == 1 && limit < PROFILER_FREQUENCY_LIMIT
               ? limit
               : PROFILER_FREQUENCY_LIMIT;
}

static int begin(struct profiler *profiler, struct error *error)
{
    const struct profiler_options *options = &profiler->options;
    if (options->frequency < 0 || options->frequency > frequency_limit())
        return fail(error, ERROR_USAGE, "%d samples a second are too many; the most here is %d",
                    options->frequency, frequency_limit());
    if (profiler->stop < 0)
        return fail_errno(error, "cannot start the profiler");
    if ((options->pid && !options->command && process_check(options->pid, error)) ||
        sampler_open(&profiler->sampler, options, on_record, profiler, error))
        return -1;
    profiler->catalog = catalog_open(profiler->sampler, options);
    catalog_load_target(profiler->catalog);
    profiler->exporter = (struct exporter){
        .options = options,
        .resolver = resolver_open(profiler->catalog, options),
        .period = options->source == PROFILER_CPU ? sampler_period(profiler->sampler) : 0,
    };
    profiler->exporter.interval.began = clock_wall();
    if (sampler_attach(profiler->sampler, error))
        return -1;
    profiler->boundary = options->interval > 0 ? clock_now() + options->interval : NEVER;
    return start_thread(profiler, export, error) ?: start_thread(profiler, collect, error);
}

int profiler_start(struct profiler **profiler, const struct profiler_options *options,
                   struct error *error)
{
    *profiler = memory_allocate(1, sizeof(**profiler));
    **profiler = (struct profiler){.options = *options,
                                   .stop = eventfd(0, EFD_CLOEXEC),
                                   .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER};
    if (begin(*profiler, error) == 0)
        return 0;
    pthread_mutex_lock(&(*profiler)->lock);
    (*profiler)->is_abandoned = true;
    pthread_cond_broadcast(&(*profiler)->changed);
    pthread_mutex_unlock(&(*profiler)->lock);
    profiler_stop(take(*profiler, NULL));
    return -1;
}

int profiler_add_process(struct profiler *profiler, pid_t pid, struct error *error)
{
    catalog_load_process(profiler->catalog, pid);
    return sampler_add(profiler->sampler, pid, error);
}

void profiler_stop(struct profiler *profiler)
{
    if (!profiler)
        return;
    /* The clocks are the caller's to change. They stop first, so that the last drain gets all. */
    if (profiler->sampler)
        sampler_detach(profiler->sampler);
    eventfd_write(profiler->stop, 1);
    while (profiler->thread_count)
        pthread_join(profiler->threads[--profiler->thread_count], NULL);
    exporter_deinit(&profiler->exporter);
    catalog_close(profiler->catalog);
    sampler_close(profiler->sampler);
    guard_close(&profiler->stop);
    arrfree(profiler->arrivals.records);
    arrfree(profiler->collected.records);
    arrfree(profiler->starting);
    free(profiler);
}

int profiler_probe_program(const struct profiler *profiler)
{
    return sampler_probe_program(profiler->sampler);
}

void profiler_prepare(struct profiler *profiler, int file, int root, const char *path)
{
    catalog_load_file(profiler->catalog, file, root, path);
}

const char *profiler_explain_end(enum stack_end end)
{
    static const char *const reasons[STACK_END_COUNT] = {
        [STACK_WHOLE] = "it is whole",
        [STACK_TOO_DEEP] = "deeper than 512 frames",
        [STACK_TABLE_PENDING] = "taken before a new file's unwind table was loaded",
        [STACK_NO_INFORMATION] = "in code with neither unwind tables nor frame pointers",
        [STACK_UNREADABLE] = "part of the stack could not be read",
    };
    return reasons[end];
}
