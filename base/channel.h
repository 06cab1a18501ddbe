/* Whole messages, with descriptors and a deadline, over a SOCK_SEQPACKET socket. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define CHANNEL_DESCRIPTOR_LIMIT 4

struct descriptors {
    int count;
    int numbers[CHANNEL_DESCRIPTOR_LIMIT];
};

void descriptors_close(struct descriptors *descriptors);

/* `descriptors` may be NULL. Fails with errno, ETIMEDOUT at the deadline. */
int channel_send(int socket, const void *message, size_t size,
                 const struct descriptors *descriptors, int64_t deadline);

/*
 * Returns the message's size. Fails with errno: EPIPE when the peer has closed, EMSGSIZE when the
 * message is over `size`. Descriptors that come while `descriptors` is NULL are closed.
 */
ssize_t channel_receive(int socket, void *message, size_t size, struct descriptors *descriptors,
                        int64_t deadline);

/* Waits for poll() events on one descriptor. Returns those that came, or 0 at the deadline. */
int descriptor_wait(int descriptor, short events, int64_t deadline);
