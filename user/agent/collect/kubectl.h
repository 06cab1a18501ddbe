/* The cluster as the user's own kubectl reaches it, with its configuration and its rights. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct kubectl {
    const char *context; /* NULL for the current one */
    int64_t timeout;
};

/* Runs a command that prints JSON. `words` ends with NULL, and `namespace` may be NULL. */
int kubectl_read(json_t **result, const struct kubectl *kubectl, const char *namespace,
                 const char *const *words, struct error *error);

/* A port on loopback that leads to a pod's. */
struct tunnel {
    pid_t pid;
    int output; /* kubectl dies if nobody holds this */
    int port;
};

/* The caller closes `tunnel`, on failure too. */
int tunnel_open(struct tunnel *tunnel, const struct kubectl *kubectl, const char *namespace,
                const char *pod, int port, struct error *error);
void tunnel_close(struct tunnel *tunnel);
