/* The agents of a cluster, and what they hold of one workload. */
#pragma once

#include "user/agent/kubectl.h"
#include "user/store/recording.h"

/* NULL leaves a choice open. */
struct fleet_query {
    struct kubectl kubectl;
    const char *namespace, *workload;
    const char *container, *image; /* globs */
    const char *agent_namespace;
    const char *token_file; /* instead of the secret that each agent mounts */
};

/* The lists are stb_ds arrays of strings. */
struct harvest {
    struct recording recording;
    size_t agent_count, recording_count;
    char **sources;   /* the containers and images that it came from */
    char **gaps;      /* agents that did not answer, and pods that are not being recorded */
    char **remarks;   /* on recordings that hold nothing or cannot be stored */
    char **workloads; /* all that the agents have in the namespace */
};

/* Fails only if it cannot look for the agents. The caller deinitialises `harvest` either way. */
int fleet_collect(struct harvest *harvest, const struct fleet_query *query, struct error *error);
void harvest_deinit(struct harvest *harvest);
