/* Whole messages over a socket. */
#include "base/channel.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"

union ancillary {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int) * CHANNEL_DESCRIPTOR_LIMIT)];
};

void descriptors_close(struct descriptors *descriptors)
{
    while (descriptors->count > 0) {
        int number = descriptors->numbers[--descriptors->count];
        if (number >= 0)
            close(number);
    }
}

int descriptor_wait(int descriptor, short events, int64_t deadline)
{
    struct pollfd wanted = {descriptor, events, 0};
    TEMP_FAILURE_RETRY(poll(&wanted, 1, clock_timeout(deadline)));
    return wanted.revents;
}

static int wait_if_blocked(int socket, short events, int64_t deadline)
{
    if (errno != EAGAIN)
        return -1;
    if (descriptor_wait(socket, events, deadline))
        return 0;
    errno = ETIMEDOUT;
    return -1;
}

int channel_send(int socket, const void *message, size_t size,
                 const struct descriptors *descriptors, int64_t deadline)
{
    union ancillary ancillary = {.bytes = {0}};
    struct msghdr header = {.msg_iov = &(struct iovec){(void *)message, size}, .msg_iovlen = 1};
    if (descriptors && descriptors->count) {
        size_t length = sizeof(int) * descriptors->count;
        ancillary.header.cmsg_len = CMSG_LEN(length);
        ancillary.header.cmsg_level = SOL_SOCKET;
        ancillary.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&ancillary.header), descriptors->numbers, length);
        header.msg_control = &ancillary;
        header.msg_controllen = CMSG_SPACE(length);
    }
    while (sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        if (wait_if_blocked(socket, POLLOUT, deadline))
            return -1;
    return 0;
}

ssize_t channel_receive(int socket, void *message, size_t size, struct descriptors *descriptors,
                        int64_t deadline)
{
    union ancillary ancillary;
    struct msghdr header = {.msg_iov = &(struct iovec){message, size}, .msg_iovlen = 1};
    if (descriptors) {
        descriptors->count = 0;
        header.msg_control = &ancillary;
        header.msg_controllen = sizeof(ancillary);
    }
    ssize_t length;
    while ((length = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC)) < 0)
        if (wait_if_blocked(socket, POLLIN, deadline))
            return -1;

    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (descriptors && rights && rights->cmsg_type == SCM_RIGHTS) {
        descriptors->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(descriptors->numbers, CMSG_DATA(rights), sizeof(int) * descriptors->count);
    }
    if (length > 0 && !(header.msg_flags & MSG_TRUNC))
        return length;
    errno = length ? EMSGSIZE : EPIPE;
    return -1;
}
