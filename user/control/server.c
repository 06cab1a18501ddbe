/* Answers the control calls for one recording. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/channel.h"
#include "base/invoker.h"
#include "base/memory.h"
#include "base/text.h"
#include "user/control/control.h"

static int watch(const struct control_server *server, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
    return epoll_ctl(server->events, EPOLL_CTL_ADD, descriptor, &event);
}

int control_server_init(struct control_server *server, struct covtrace *recording, pid_t pid,
                        const char *output, struct error *error)
{
    *server = (struct control_server){
        .recording = recording,
        .output = output,
        .address = control_address(pid),
        .events = epoll_create1(EPOLL_CLOEXEC),
        .listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0),
    };
    /* This recording holds the claim on the process, so a socket that is there is a dead one. */
    const char *path = server->address.sun_path;
    unlink(path);
    if (bind(server->listener, (struct sockaddr *)&server->address, sizeof(server->address)) ||
        chmod(path, S_IRUSR | S_IWUSR) || chown(path, invoker_get().user, -1) ||
        listen(server->listener, SOMAXCONN) || watch(server, server->listener))
        return fail_errno(error, "covtrace ctl cannot reach this recording: %s", path);
    return 0;
}

static void drop(struct control_server *server, int client)
{
    epoll_ctl(server->events, EPOLL_CTL_DEL, client, NULL);
    for (size_t index = 0; index < arrlenu(server->clients); index++)
        if (server->clients[index] == client)
            arrdel(server->clients, index);
}

/* Silent clients cannot crowd others out: the oldest makes room. */
static void admit(struct control_server *server)
{
    SCOPED_DESCRIPTOR int client = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);
    struct ucred peer;
    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ||
        (peer.uid != 0 && peer.uid != invoker_get().user) || watch(server, client))
        return;
    if (arrlenu(server->clients) == CONTROL_CLIENT_LIMIT) {
        SCOPED_DESCRIPTOR int oldest = server->clients[0];
        drop(server, oldest);
    }
    arrput(server->clients, take(client, -1));
}

static void reply(int client, const struct error *error, int output)
{
    struct control_reply message = {CONTROL_VERSION, *error};
    channel_send(client, &message, sizeof(message), &(struct descriptors){output >= 0, {output}},
                 0);
}

/* Output goes in a file, so that a client that reads slowly or never costs the server nothing. */
static int capture(const struct control_server *server,
                   void (*print)(struct covtrace *recording, FILE *stream))
{
    int file = memfd_create("covtrace", MFD_CLOEXEC);
    SCOPED_STREAM FILE *stream = fdopen(dup(file), "w");
    if (stream) {
        print(server->recording, stream);
        rewind(stream);
    }
    return file;
}

static void print_status(struct covtrace *recording, FILE *stream)
{
    static const char *const phases[] = {"attaching", "recording", "ended"};
    struct covtrace_status status = {.size = sizeof(status)};
    covtrace_status(recording, &status);
    SCOPED_MEMORY char *span = text_printable(status.span);
    fprintf(stream, "state: %s\npid: %d\nrecorder: %d\nseconds: %.1f\nengine: %s\n",
            phases[status.phase], status.pid, getpid(), (double)status.elapsed_ms / 1000,
            status.engine);
    fprintf(stream, "processes: %" PRIu64 "\nmodules: %" PRIu64 "\n", status.processes,
            status.modules);
    fprintf(stream, "functions: %" PRIu64 " of %" PRIu64 "\nblocks: %" PRIu64 " of %" PRIu64 "\n",
            status.methods_hit, status.methods, status.probes_hit, status.probes);
    fprintf(stream, "traps: %" PRIu64 "\nstubs: %" PRIu64 "\n", status.traps, status.stubs);
    fprintf(stream, "spans: %" PRIu64 "\nspan: %s\n", status.spans, span);
}

/* The client writes the file itself: the server is root, and takes no path from it. */
static int fetch_snapshot(const struct control_server *server, struct covtrace_error *error)
{
    SCOPED_MEMORY char *folder = string_format("%s.XXXXXX", server->address.sun_path);
    if (!mkdtemp(folder))
        return fail_errno((struct error *)error, "cannot write %s", folder);
    SCOPED_MEMORY char *path = string_format("%s/snapshot", folder);
    int file =
        covtrace_snapshot(server->recording, path, error) ? -1 : open(path, O_RDONLY | O_CLOEXEC);
    unlink(path);
    rmdir(folder);
    return file;
}

static void perform(const struct control_server *server, int client,
                    const struct control_request *request)
{
    struct covtrace_error error = {0};
    SCOPED_DESCRIPTOR int output = -1;
    if (request->verb == CONTROL_STATUS)
        output = capture(server, print_status);
    else if (request->verb == CONTROL_FETCH)
        output = fetch_snapshot(server, &error);
    else if (request->verb == CONTROL_RESET)
        covtrace_reset(server->recording, &error);
    else if (request->verb == CONTROL_MARK)
        covtrace_mark(server->recording, request->name, &error);
    else if (covtrace_snapshot(server->recording, server->output, &error) == 0)
        output = capture(server, covtrace_print_summary);
    reply(client, (struct error *)&error, output);
}

static void serve_client(struct control_server *server, int descriptor)
{
    SCOPED_DESCRIPTOR int client = descriptor;
    drop(server, client);
    struct control_request request = {0};
    ssize_t size = channel_receive(client, &request, sizeof(request), NULL, 0);
    struct error error = {0};
    if (request.version != CONTROL_VERSION)
        error_format(&error, ERROR_INCOMPATIBLE_VERSION,
                     "this recording speaks control version %d, not %u", CONTROL_VERSION,
                     request.version);
    else if (size != sizeof(request) || request.verb > CONTROL_STOP ||
             request.name[sizeof(request.name) - 1])
        error_format(&error, ERROR_BAD_INPUT, "the request is malformed");

    if (error.kind)
        reply(client, &error, -1);
    else if (request.verb == CONTROL_STOP)
        arrput(server->stoppers, take(client, -1));
    else
        perform(server, client, &request);
}

bool control_server_serve(struct control_server *server)
{
    /* One at a time: admitting a client may close another whose event is waiting. */
    struct epoll_event event;
    if (epoll_wait(server->events, &event, 1, 0) == 1) {
        if (event.data.fd == server->listener)
            admit(server);
        else
            serve_client(server, event.data.fd);
    }
    return server->stoppers;
}

void control_server_conclude(struct control_server *server, const struct error *failure)
{
    array_each(client, server->stoppers) {
        SCOPED_DESCRIPTOR int output = failure->kind ? -1 : capture(server, covtrace_print_summary);
        reply(*client, failure, output);
        close(*client);
    }
    arrfree(server->stoppers);
}

void control_server_withdraw(struct control_server *server)
{
    if (!server->recording || server->listener < 0)
        return;
    unlink(server->address.sun_path);
    close(take(server->listener, -1));
    array_each(client, server->clients)
        close(*client);
    arrfree(server->clients);
}

void control_server_deinit(struct control_server *server)
{
    control_server_withdraw(server);
    if (server->recording)
        guard_close(&server->events);
    *server = (struct control_server){0};
}
