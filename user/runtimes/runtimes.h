/* Managed code in a recording: all that the recorder calls. */
#pragma once

#include "user/recorder/recorder.h"

void runtimes_open(struct covtrace *recorder);

/* Before a launch. Lends the variables that the command needs, an stb_ds array. */
int runtimes_prepare(struct covtrace *recorder, char ***variables, struct error *error);

/* Once the keeper has been forked, which must happen while there are no threads. */
int runtimes_start(struct covtrace *recorder, struct error *error);

/* Arms the managed code of a running process and its children. */
int runtimes_attach(struct covtrace *recorder, pid_t pid, struct error *error);

/* Has the agents restore their targets, and takes their last hits. Needs the lock free. */
void runtimes_stop(struct covtrace *recorder);
void runtimes_close(struct covtrace *recorder);

/* A precompiled assembly is mapped as code, but only an agent can watch it. */
bool runtimes_is_assembly(const struct offer *offer);

/* Whether a native file belongs to a runtime, and so is recorded only if --module names it. */
bool runtimes_own(struct covtrace *recorder, const struct offer *offer);

/* Has the agents bring their buffers up to date. Needs the lock free. */
void runtimes_flush(struct covtrace *recorder);

/* These need the lock. */
void runtimes_expect(struct covtrace *recorder, pid_t pid); /* it is loading a runtime */
void runtimes_collect(struct covtrace *recorder);
void runtimes_apply_reasons(struct covtrace *recorder);
void runtimes_end_span(struct covtrace *recorder, enum boundary boundary);
