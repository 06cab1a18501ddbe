/* Puts agents where targets can load them, for as long as they need to. */
#pragma once

#include "user/runtimes/runtime.h"

/* A file or folder of covtrace's in a temporary folder, with a name that nobody can guess. */
struct placement {
    int parent;
    char *path; /* as the target sees it; NULL when there is none */
};

/*
 * Writes a library into `preferred`, which may be NULL, or another of the temporary folders under
 * `root` from which code can be mapped. With no `placement`, it only checks that there is one.
 */
int placement_init(struct placement *placement, int root, const char *preferred,
                   const struct agent_library *library, struct error *error);
void placement_deinit(struct placement *placement);

/* What a launched command needs to load the agents. It starts out zeroed. */
struct staging {
    struct placement folder;
    char **variables; /* stb_ds array of NAME=VALUE */
};

/* `only` is the command's runtime, or NULL for a command that may start any. */
int staging_init(struct staging *staging, const struct managed_runtime *only, bool is_profile,
                 struct error *error);
void staging_deinit(struct staging *staging);

/* The runtime that a command hosts, or NULL. */
const struct managed_runtime *staging_find_host(const char *command);

/* NAME=VALUE, where the value goes on from what the variable holds now. */
char *staging_extend(const char *name, const char *separator, const char *value);

char *staging_random_text(void);
