/* One call to the control server, which must answer it whatever it is. The recording is a mock. */
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/channel.h"
#include "tests/fuzz/fuzz.h"
#include "user/control/control.h"

struct covtrace {
    char span[sizeof(((struct control_request *)NULL)->name)];
};

void covtrace_status(struct covtrace *recording, struct covtrace_status *status)
{
    snprintf(status->span, sizeof(status->span), "%s", recording->span);
}

void covtrace_print_summary(struct covtrace *recording, FILE *stream)
{
    fputs(recording->span, stream);
}

int covtrace_mark(struct covtrace *recording, const char *name, struct covtrace_error *error)
{
    (void)error;
    assert(strlen(name) < sizeof(recording->span));
    stpcpy(recording->span, name);
    return 0;
}

int covtrace_reset(struct covtrace *recording, struct covtrace_error *error)
{
    return covtrace_mark(recording, "", error);
}

int covtrace_snapshot(struct covtrace *recording, const char *path, struct covtrace_error *error)
{
    (void)recording;
    return fail((struct error *)error, ERROR_SYSTEM, "cannot write %s", path);
}

static void call(struct control_server *server, struct reader message)
{
    int ends[2];
    int status = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends);
    struct epoll_event event = {.events = EPOLLIN, .data.fd = ends[1]};
    status = status ?: epoll_ctl(server->events, EPOLL_CTL_ADD, ends[1], &event);
    assert(status == 0);
    arrput(server->clients, ends[1]);
    SCOPED_DESCRIPTOR int client = ends[0];
    send(client, message.at, reader_left(&message), 0);
    shutdown(client, SHUT_WR);
    if (control_server_serve(server))
        control_server_conclude(server, &(struct error){0});
    struct control_reply reply;
    ssize_t size = channel_receive(client, &reply, sizeof(reply), NULL, 0);
    assert(size == sizeof(reply) && reply.version == CONTROL_VERSION && !arrlenu(server->clients));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_DESCRIPTOR int events = epoll_create1(0);
    struct control_server server = {.recording = &(struct covtrace){""},
                                    .output = "covtrace.db",
                                    .address.sun_path = "socket",
                                    .events = events,
                                    .listener = -1};
    for (struct reader input = reader_make(data, size); reader_left(&input);)
        call(&server, fuzz_part(&input));
    arrfree(server.clients);
    return 0;
}
