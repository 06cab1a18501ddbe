/* An assembly that a process has loaded: its file, and its plan under the settings. */
#pragma once

#include "symbolize/truncation.h"
#include "user/recorder/recorder.h"
#include "user/runtimes/plan.h"

struct assembly_file {
    char *path; /* as the process sees it */
    int root;
    bool is_selected;
    void *mapping;
    size_t mapping_size;
    struct truncation_guard *guard;
    struct assembly assembly;
};

/* Reads the file that is mapped at `address`, or for 0 the one at `path`. Always needs a deinit. */
int assembly_file_init(struct assembly_file *file, const struct settings *settings, pid_t pid,
                       const char *path, uint64_t address, struct error *error);
void assembly_file_deinit(struct assembly_file *file);

/*
 * Fails with ERROR_NOTHING_TO_TRACE for an assembly that is rightly left out. Where symbols exist
 * but cannot be used, the plan has only functions, and `damage` tells why.
 */
int assembly_file_plan(const struct assembly_file *file, const struct settings *settings,
                       struct managed_plan *plan, struct error *damage, struct error *error);
