/* Which pod and container a process is in, as its files in /proc tell. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* What is unknown is "". */
struct placement {
    char pod[37];       /* its uid, with hyphens */
    char id[65];        /* the runtime's id for the container */
    char container[64]; /* its name in the pod */
};

/* Finds the pod and the id, under the names of any runtime, cgroup driver and cgroup version. */
void placement_parse_cgroups(struct placement *placement, const char *text);

/*
 * Finds the name, and the pod unless that is known, in the source of the termination log that the
 * kubelet mounts in each container. That is there before the API server knows the container's id.
 */
void placement_parse_mounts(struct placement *placement, const char *text);

/* The same for a process. */
void placement_read_cgroups(struct placement *placement, pid_t pid);
void placement_read_mounts(struct placement *placement, pid_t pid);
