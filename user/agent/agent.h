/* covtrace agent: records the containers of one node, or of one pod, and serves the results. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define AGENT_PORT 9464
#define AGENT_WORKER_FLAG "--worker"

struct agent_options {
    const char *node;
    const char *api, *api_token_file, *api_authority; /* the last may be NULL */
    struct agent_sidecar {
        const char *namespace, *workload, *image;
        char **containers;  /* an stb_ds array; NULL unless the agent is a sidecar */
        char **annotations; /* NAME=VALUE, without the prefix */
    } sidecar;
    const char *address; /* NULL for every address */
    int port;
    const char *token_file;
    const char *folder;
    int64_t disk_limit, memory_limit; /* bytes */
    int probe_limit, recording_limit;
    int64_t retention; /* 0 keeps recordings for ever */
    int64_t plan_timeout, profile_interval;
    const char *push_url, *push_headers_file;
    void (*say)(const char *format, ...) __attribute__((format(printf, 1, 2)));
};

/* Runs until SIGTERM or SIGINT, and returns once every target has been restored. */
int agent_run(const struct agent_options *options, struct error *error);

/* The process for one recording, which the agent starts with a socket as its standard input. */
int worker_run(struct error *error);
