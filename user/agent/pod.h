/* A pod, reduced to what the agent does about it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/clock.h"

/* A recording's id is this many hex digits. */
#define RECORDING_ID_LENGTH 20

/* The API rounds times down to this. */
#define POD_TIME_GRAIN SECOND

/* Times are nanoseconds since 1970. */
struct run {
    char *id;
    int64_t began, ended; /* rounded outwards */
};

struct container {
    char *name;
    char *id; /* the runtime's, or "" before it has started */
    /* The "id", "namespace", "workload", "container", "image" and "settings" of its recording. */
    json_t *recording;
    bool is_done; /* it will not run again */
    int64_t restarts;
    struct run *ended; /* an stb_ds array of the runs that the API still shows */

    /* The agent's own, which it carries from one version of the pod to the next. */
    int64_t since; /* from when it is to be watched */
    int64_t heard; /* when this version came */
    char **seen;   /* an stb_ds array of the ids of its last runs that are accounted for */
};

struct pod {
    char *uid, *namespace, *name, *workload;
    char *problem;                /* why it is refused although it opts in, or NULL */
    struct container *containers; /* an stb_ds array of those that are chosen */
    int64_t refused_since;
    bool is_stale; /* the list that is being read has not shown it yet */
};

/* From the API's form. */
void pod_init(struct pod *pod, json_t *object);
void pod_deinit(struct pod *pod);

bool pod_may_run(const struct pod *pod); /* a container that is chosen */
