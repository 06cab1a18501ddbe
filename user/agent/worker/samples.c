/* Gathers a workload's samples. Its replicas count as one, so that no pid becomes a label. */
#include "user/agent/worker/samples.h"

#include <pthread.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/memory.h"
#include "user/profiler/formats/profile_formats.h"

/* Pyroscope takes 16,000 stacks and 4 MiB unless it is told otherwise. Sizes are upper bounds. */
enum {
    STACK_LIMIT = 15000,
    SIZE_LIMIT = 3 << 20,
    STACK_SIZE = 64,
    FRAME_SIZE = 3,
    LOCATION_SIZE = 48,
};

struct location_key {
    const char *function, *file; /* among the names */
    uint64_t line;
};

struct interval {
    struct profile profile;
    size_t size;
    struct {
        char *key;
    } * names;
    struct {
        struct location_key key;
        struct profiler_location *value;
    } * locations;
};

struct samples {
    pthread_mutex_t lock;
    int rate;
    struct interval current;
};

static struct interval begin_interval(int rate)
{
    struct interval interval = {.profile = {.settings.frequency = rate}};
    interval.profile.interval.began = clock_wall();
    sh_new_arena(interval.names);
    return interval;
}

static void interval_deinit(struct interval *interval)
{
    profile_clear(&interval->profile);
    for (ptrdiff_t index = 0; index < hmlen(interval->locations); index++) {
        arrfree(interval->locations[index].value->frames);
        free(interval->locations[index].value);
    }
    hmfree(interval->locations);
    shfree(interval->names);
}

struct samples *samples_create(int rate)
{
    struct samples *samples = memory_allocate(1, sizeof(*samples));
    *samples = (struct samples){PTHREAD_MUTEX_INITIALIZER, rate, begin_interval(rate)};
    return samples;
}

void samples_destroy(struct samples *samples)
{
    if (samples)
        interval_deinit(&samples->current);
    free(samples);
}

static const char *keep_name(struct interval *interval, const char *name)
{
    if (shgeti(interval->names, name) < 0) {
        shputs(interval->names, (__typeof__(*interval->names)){(char *)name});
        interval->size += strlen(name);
    }
    return shgets(interval->names, name).key;
}

static const struct profiler_location *keep_frame(struct interval *interval,
                                                  const struct covtrace_frame *frame)
{
    struct location_key key = {keep_name(interval, frame->function),
                               keep_name(interval, frame->file ?: ""), frame->line};
    struct profiler_location *location = hmget(interval->locations, key);
    if (!location) {
        location = memory_allocate(1, sizeof(*location));
        *location = (struct profiler_location){.is_named = true, .module = "", .build_id = ""};
        arrput(location->frames,
               ((struct profiler_frame){key.function, key.function, key.file, frame->line}));
        hmput(interval->locations, key, location);
        interval->size += LOCATION_SIZE;
    }
    return location;
}

void samples_add(void *context, const struct covtrace_moment *moment)
{
    static const struct covtrace_frame overflow = {"[over the profile's size limit]", NULL, 0};
    struct samples *samples = context;
    struct interval *interval = &samples->current;
    struct profiler_sample sample = {.weight = SECOND / samples->rate};
    SCOPED_ARRAY const struct profiler_location **locations = NULL;
    pthread_mutex_lock(&samples->lock);
    size_t stack_count = arrlenu(interval->profile.stacks);
    if (stack_count >= STACK_LIMIT || interval->size >= SIZE_LIMIT) {
        arrput(locations, keep_frame(interval, &overflow));
    } else {
        for (size_t index = 0; index < moment->frame_count; index++)
            arrput(locations, keep_frame(interval, &moment->frames[index]));
        sample.end = moment->cut ? STACK_NO_INFORMATION : STACK_WHOLE;
    }
    sample.locations = locations;
    sample.location_count = arrlenu(locations);
    profile_add(&interval->profile, &sample);
    if (arrlenu(interval->profile.stacks) > stack_count)
        interval->size += STACK_SIZE + FRAME_SIZE * sample.location_count;
    pthread_mutex_unlock(&samples->lock);
}

struct finished_profile samples_finish(struct samples *samples)
{
    pthread_mutex_lock(&samples->lock);
    SCOPED(interval_deinit)
    struct interval interval = take(samples->current, begin_interval(samples->rate));
    pthread_mutex_unlock(&samples->lock);
    struct profile *profile = &interval.profile;
    profile->interval.ended = clock_wall();
    SCOPED_DESCRIPTOR int file = memfd_create("profile", MFD_CLOEXEC);
    SCOPED_STREAM FILE *stream = file < 0 ? NULL : fdopen(dup(file), "w");
    if (stream)
        profile_write_pprof(profile, stream);
    return (struct finished_profile){stream && !fflush(stream) ? take(file, -1) : -1,
                                     profile->interval.began, profile->interval.ended,
                                     profile->total.count};
}
