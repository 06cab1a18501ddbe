/* Which agents there are to ask about a workload, as the API server lists them. */
#pragma once

#include "user/agent/collect/fleet.h"

struct survey {
    char *namespace; /* the workload's */
    json_t *agents;  /* an array of pods */
};

/* Adds to `absences` the nodes and pods that have no agent. The caller deinitialises either way. */
int survey_init(struct survey *survey, const struct fleet_query *query, char ***absences,
                struct error *error);
void survey_deinit(struct survey *survey);
