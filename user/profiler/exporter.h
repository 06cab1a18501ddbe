/* Turns segments of raw records into samples and intervals for the profiler's client. */
#pragma once

#include "user/profiler/resolver.h"

/* Records as they came from the ring, one after another. */
struct segment {
    char *records; /* stb_ds array */
    int64_t ended; /* on the monotonic clock */
    uint64_t dropped;
};

/* Counts the record as dropped when the segment is full. */
void segment_add(struct segment *segment, const struct stack_record *record);

struct exporter {
    const struct profiler_options *options;
    struct resolver *resolver;
    int64_t period;
    struct profiler_interval interval;
    struct {
        pid_t key;
        struct stack_record *value;
    } * waits; /* that have not ended, by thread */
};

/* Makes the callback for each sample, and empties the segment. */
void exporter_take(struct exporter *exporter, struct segment *segment);

/* Reports the waits up to `moment`, makes the interval's callback and begins the next. */
void exporter_end_interval(struct exporter *exporter, int64_t moment, bool is_last);

void exporter_deinit(struct exporter *exporter);
