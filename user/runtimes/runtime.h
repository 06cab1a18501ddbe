/* A managed runtime. Each is one folder here, one agent in inside/, and one row in table.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"
#include "symbolize/process.h"

#define ENVIRONMENT_LIMIT (16 << 20) /* of a process that is looked at */

/* An agent's shared library, which covtrace carries in itself. */
struct agent_library {
    const char *name;
    const char *start, *end;
};

/* Defines `name` and `name`_end around an agent that mk/runtimes.mk builds. */
#define EMBED_AGENT(name, file)                                                                    \
    __asm__(".pushsection .rodata\n" #name ":\n"                                                   \
            ".incbin \"" AGENT_FOLDER "/" file "\"\n" #name "_end:\n"                              \
            ".popsection");                                                                        \
    extern const char name[] __attribute__((visibility("hidden"))), /* NOLINT */                   \
        name##_end[] __attribute__((visibility("hidden")))

struct managed_runtime {
    const char *name;
    struct agent_library library;
    /* Lists end with NULL. A glob with no "/" matches the name of a file. */
    const char *const *host_signs;   /* texts near the start of a program that only hosts it */
    const char *const *mapped_signs; /* globs for what a process maps while the runtime is in it */
    const char *const *own_files;    /* globs for its native libraries */
    const char *const *frameworks;   /* globs for its assemblies */
    bool is_profiled_by_agent;

    /* Adds to an stb_ds array the NAME=VALUE that make a command load the agent from `folder`. */
    int (*prepare_launch)(const char *folder, bool is_profile, char ***variables,
                          struct error *error);

    /* Says why an attach would fail, and changes nothing in the process. */
    int (*check)(pid_t pid, int64_t deadline, struct error *error);

    /* Has the agent in a running process begin a recording on `socket`. */
    int (*attach)(pid_t pid, int socket, int64_t deadline, struct error *error);
};

extern const struct managed_runtime dotnet_runtime, mono_runtime;

/* Ends with NULL. */
extern const struct managed_runtime *const managed_runtimes[];

/* These are NULL for native code. */
const struct managed_runtime *runtime_of_host(int program);
const struct managed_runtime *runtime_of_file(const char *path);
const struct managed_runtime *runtime_of_mappings(const struct mapping *mappings);

bool runtime_owns_file(const char *path);
bool runtime_owns_assembly(const char *path);

/* Whether the name or the glob ends as an assembly's does. */
bool runtime_names_assembly(const char *name);
