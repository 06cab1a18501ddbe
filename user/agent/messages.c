/* JSON messages over a socket. */
#include "user/agent/messages.h"

#include <errno.h>
#include <string.h>

#include "base/channel.h"
#include "base/memory.h"

enum {
    MESSAGE_LIMIT = 128 << 10,
};

int message_send(int socket, json_t *message, int descriptor, int64_t deadline)
{
    SCOPED_MEMORY char *text = json_dumps(message, JSON_COMPACT);
    json_decref(message);
    errno = EINVAL;
    return text ? channel_send(socket, text, strlen(text),
                               &(struct descriptors){descriptor >= 0, {descriptor}}, deadline)
                : -1;
}

json_t *message_receive(int socket, int *descriptor, int64_t deadline)
{
    SCOPED_MEMORY char *text = memory_resize(NULL, MESSAGE_LIMIT);
    struct descriptors received = {0};
    ssize_t size = channel_receive(socket, text, MESSAGE_LIMIT, &received, deadline);
    *descriptor = received.count ? received.numbers[0] : -1;
    if (size < 0)
        return NULL;
    errno = EPROTO;
    return json_loadb(text, size, 0, NULL);
}
