/* What a sidecar has in place of the API server. */
#pragma once

#include <jansson.h>

#include "user/agent/agent.h"

/* Sets `pods` to an array of one pod in the API's form. Fails on a mistake in the options. */
int sidecar_describe(json_t **pods, const struct agent_options *options, struct error *error);
