/* The agents of a cluster, and what they hold of one workload. */
#pragma once

#include "user/agent/collect/harvest.h"
#include "user/agent/collect/kubectl.h"

/* NULL leaves a choice open. */
struct fleet_query {
    struct kubectl kubectl;
    const char *namespace, *workload;
    const char *container, *image; /* globs */
    const char *agent_namespace;
    const char *token_file; /* instead of the secret that each agent mounts */
};

/* Fails only if it cannot look for the agents. The caller deinitialises `harvest` either way. */
int fleet_collect(struct harvest *harvest, const struct fleet_query *query, struct error *error);
