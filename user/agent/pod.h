/* A pod, reduced to what the agent does about it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* A recording's id is this many hex digits. */
#define RECORDING_ID_LENGTH 20

struct container {
    char *name;
    char *id; /* the runtime's, or "" before it has started */
    /* The "id", "namespace", "workload", "container", "image" and "settings" of its recording. */
    json_t *recording;
};

struct pod {
    char *uid, *namespace, *name, *workload;
    char *problem;                /* why it is refused although it opts in, or NULL */
    struct container *containers; /* an stb_ds array of those that are chosen and may yet run */
    bool is_stale;                /* the list that is being read has not shown it yet */
};

/* From the API's form. */
void pod_init(struct pod *pod, json_t *object);
void pod_deinit(struct pod *pod);
