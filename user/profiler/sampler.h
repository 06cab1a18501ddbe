/* The kernel side of a profiler: loads the stack programs, attaches them and reads their ring. */
#pragma once

#include "user/profiler/profiler.h"

struct sampler;

typedef void sampler_callback(void *context, const struct stack_record *record);

static inline const __u64 *record_frames(const struct stack_record *record)
{
    return (const __u64 *)(record + 1);
}

static inline size_t record_size(const struct stack_record *record)
{
    return sizeof(*record) + record->frame_count * sizeof(__u64);
}

/* Borrows `options`. */
int sampler_open(struct sampler **sampler, const struct profiler_options *options,
                 sampler_callback *on_record, void *context, struct error *error);
void sampler_close(struct sampler *sampler);

/* Starts and ends the flow of records from the chosen process and its descendants. */
int sampler_attach(struct sampler *sampler, struct error *error);
int sampler_add(struct sampler *sampler, pid_t root, struct error *error);
void sampler_detach(struct sampler *sampler);

/* Waits until the ring wants attention, `stop` is readable or the deadline passes. True on stop. */
bool sampler_wait(struct sampler *sampler, int stop, int64_t deadline);

/* Makes the callback for the records in the ring. */
void sampler_drain(struct sampler *sampler);

uint64_t sampler_dropped(const struct sampler *sampler);
int64_t sampler_period(const struct sampler *sampler);
int sampler_probe_program(const struct sampler *sampler);

struct sampler_maps {
    int files, nodes;
};

struct sampler_maps sampler_maps(const struct sampler *sampler);

/* Asks for the key and number of the file that is mapped at `start`. One thread at a time. */
bool sampler_identify(struct sampler *sampler, const void *start, struct stack_query *answer);
