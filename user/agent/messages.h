/* The messages between the agent and its workers. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* Takes over `message`. `descriptor` goes with it unless it is -1. Fails with errno. */
int message_send(int socket, json_t *message, int descriptor, int64_t deadline);

/* NULL with errno on failure. `descriptor` is set to the one that came, or -1. */
json_t *message_receive(int socket, int *descriptor, int64_t deadline);
