/* The buffer protocol's messages on a socket. */
#include "maps/protocol.h"

#include <errno.h>
#include <string.h>

static size_t answer_size(const struct answer *answer)
{
    return offsetof(struct answer, sites) + answer->count * sizeof(struct site);
}

static int malformed(void)
{
    errno = EPROTO;
    return -1;
}

int protocol_send_request(int socket, const struct request *request,
                          const struct descriptors *descriptors, int64_t deadline)
{
    size_t size = offsetof(struct request, text) + strlen(request->text) + 1;
    return channel_send(socket, request, size, descriptors, deadline);
}

int protocol_receive_request(int socket, struct request *request, struct descriptors *descriptors,
                             int64_t deadline)
{
    ssize_t size = channel_receive(socket, request, sizeof(*request), descriptors, deadline);
    if (size < 0)
        return -1;
    if ((size_t)size <= offsetof(struct request, text) || ((const char *)request)[size - 1] ||
        request->verb > VERB_CLOSE)
        return malformed();
    return 0;
}

int protocol_send_answer(int socket, const struct answer *answer,
                         const struct descriptors *descriptors, int64_t deadline)
{
    return channel_send(socket, answer, answer_size(answer), descriptors, deadline);
}

int protocol_receive_answer(int socket, struct answer *answer, struct descriptors *descriptors,
                            int64_t deadline)
{
    ssize_t size = channel_receive(socket, answer, sizeof(*answer), descriptors, deadline);
    if (size < 0)
        return -1;
    if ((size_t)size < offsetof(struct answer, sites) || (size_t)size != answer_size(answer))
        return malformed();
    return 0;
}
