/* Turns frames into named locations, and remembers them until the interval ends. */
#pragma once

#include "user/profiler/catalog.h"

struct resolver;

struct resolver *resolver_open(struct catalog *catalog, const struct profiler_options *options);
void resolver_close(struct resolver *resolver);

const struct profiler_location *resolver_find(struct resolver *resolver, pid_t pid, uint64_t frame);

/* Call before each segment: perf maps are read again when they are next needed. */
void resolver_begin_segment(struct resolver *resolver);

/* The process has executed another program, so its generated code is gone. */
void resolver_forget_process(struct resolver *resolver, pid_t pid);

/* Tries once more to name what has no name: Java writes its perf map on request, or at exit. */
void resolver_retry(struct resolver *resolver, bool is_last);

/* Frees all locations, and the perf maps that they did not need. */
void resolver_clear(struct resolver *resolver);
