/* Finds a runtime's socket in its own file system, and exchanges messages with it. */
#include "user/runtimes/dotnet/diagnostics.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "user/runtimes/runtime.h"

#define MAGIC "DOTNET_IPC_V1"
#define START_UP_TIME (5 * SECOND)
#define LEAST_PATIENCE (300 * MILLISECOND)

enum {
    RETRY_MILLISECONDS = 20,
    REPLY_SET = 0xff,
    REPLY_OK = 0,
};

struct header {
    char magic[sizeof(MAGIC)];
    uint16_t size;
    uint8_t set, id;
    uint16_t reserved;
};
_Static_assert(sizeof(struct header) == 20, "fixed layout");

const char *diagnostics_variable(const struct diagnostics *client, const char *prefix,
                                 const char *name)
{
    SCOPED_MEMORY char *start = string_format("%s%s=", prefix, name);
    struct reader rest = reader_make(client->environment, client->environment_size);
    while (reader_left(&rest)) {
        const char *variable = reader_string(&rest);
        if (text_starts_with(variable, start))
            return variable + strlen(start);
    }
    return "";
}

bool diagnostics_is_off(const struct diagnostics *client, const char *setting)
{
    const char *value = diagnostics_variable(client, "DOTNET_", setting);
    return strcmp(*value ? value : diagnostics_variable(client, "COMPlus_", setting), "0") == 0;
}

int diagnostics_init(struct diagnostics *client, pid_t pid, struct error *error)
{
    *client = (struct diagnostics){.pid = pid, .root = -1};
    struct process_status status;
    pid_t thread = process_live_thread(pid);
    if (process_check(pid, error))
        return -1;
    if (process_read_status(pid, &status) ||
        (client->root = process_open(thread, "root", O_PATH)) < 0)
        return fail_errno(error, "cannot read process %d", pid);
    SCOPED_DESCRIPTOR int environment = process_open(thread, "environ", O_RDONLY);
    client->environment = file_read(environment, ENVIRONMENT_LIMIT, &client->environment_size);
    const char *folder = diagnostics_variable(client, "", "TMPDIR");
    client->folder = *folder == '/' ? folder : "/tmp";
    client->path = string_format("%s/dotnet-diagnostic-%d-%" PRIu64 "-socket", client->folder,
                                 process_inner_pid(pid), status.start_ticks);
    int64_t age =
        clock_read(CLOCK_BOOTTIME) - (int64_t)status.start_ticks * (SECOND / sysconf(_SC_CLK_TCK));
    client->patient_until = clock_now() + MAX(START_UP_TIME - age, LEAST_PATIENCE);
    return 0;
}

void diagnostics_deinit(struct diagnostics *client)
{
    guard_close(&client->root);
    free(client->environment);
    free(client->path);
    *client = (struct diagnostics){.root = -1};
}

void payload_put_bytes(uint8_t **payload, const void *bytes, size_t size)
{
    memcpy(arraddnptr(*payload, size), bytes, size);
}

void payload_put(uint8_t **payload, uint64_t number, size_t size)
{
    payload_put_bytes(payload, &number, size);
}

/* Takes ASCII. */
void payload_put_text(uint8_t **payload, const char *text)
{
    payload_put(payload, strlen(text) + 1, 4);
    do
        payload_put(payload, (uint8_t)*text, 2);
    while (*text++);
}

/* The target chooses what lies at the path, so nothing is sent unless the peer is the target. */
static int connect_once(const struct diagnostics *client)
{
    SCOPED_DESCRIPTOR int file = file_open_path_in_root(client->root, client->path, O_NOFOLLOW);
    if (file < 0)
        return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", file);
    SCOPED_DESCRIPTOR int connection =
        socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct ucred peer;
    if (connect(connection, (struct sockaddr *)&address, sizeof(address)) ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
        return -1;
    errno = ENOENT;
    return peer.pid == client->pid ? take(connection, -1) : -1;
}

static int connect_patiently(const struct diagnostics *client, int64_t deadline,
                             struct error *error)
{
    for (;; poll(NULL, 0, RETRY_MILLISECONDS)) {
        int connection = connect_once(client), cause = errno;
        if (connection >= 0)
            return connection;
        if (process_check(client->pid, error))
            return -1;
        if (diagnostics_is_off(client, "EnableDiagnostics") ||
            diagnostics_is_off(client, "EnableDiagnostics_IPC"))
            return fail(error, ERROR_NOT_PERMITTED,
                        "process %d runs .NET with diagnostics disabled; start it without "
                        "DOTNET_EnableDiagnostics=0",
                        client->pid);
        if (cause == EACCES)
            return fail(error, ERROR_NOT_PERMITTED,
                        "not permitted to use the diagnostics socket of process %d; run covtrace "
                        "as root with CAP_DAC_OVERRIDE",
                        client->pid);
        if (clock_now() >= (cause == EAGAIN ? deadline : MIN(deadline, client->patient_until)))
            return fail(error, cause == EAGAIN ? ERROR_TIMED_OUT : ERROR_NOT_PERMITTED,
                        "process %d does not listen at %s: its diagnostics are disabled, the "
                        "socket was deleted, or its .NET is older than 3.0; restart it, or launch "
                        "it with covtrace -- COMMAND",
                        client->pid, client->path);
    }
}

/* Fails with errno. */
static int transfer(int connection, bool sends, void *bytes, size_t size, int64_t deadline)
{
    for (size_t done = 0; done < size;) {
        errno = ETIMEDOUT;
        if (!descriptor_wait(connection, sends ? POLLOUT : POLLIN, deadline))
            return -1;
        ssize_t count = sends ? send(connection, (char *)bytes + done, size - done, MSG_NOSIGNAL)
                              : recv(connection, (char *)bytes + done, size - done, 0);
        if (count == 0)
            errno = EPIPE;
        if (count <= 0 && errno != EAGAIN)
            return -1;
        done += MAX(count, 0);
    }
    return 0;
}

static int exchange(int connection, enum diagnostics_command command, const uint8_t *payload,
                    struct diagnostics_reply *reply, int64_t deadline)
{
    struct header header = {MAGIC, sizeof(header) + arrlenu(payload), command >> 8, command & 0xff,
                            0};
    if (transfer(connection, true, &header, sizeof(header), deadline) ||
        transfer(connection, true, (void *)payload, arrlenu(payload), deadline) ||
        transfer(connection, false, &header, sizeof(header), deadline))
        return -1;
    errno = EPROTO;
    if (memcmp(header.magic, MAGIC, sizeof(MAGIC)) != 0 || header.size < sizeof(header) ||
        header.set != REPLY_SET)
        return -1;
    reply->size = header.size - sizeof(header);
    if (transfer(connection, false, reply->payload, reply->size, deadline))
        return -1;
    struct reader result = reader_make(reply->payload, reply->size);
    reply->failure = header.id == REPLY_OK ? 0 : reader_u32(&result) ?: UINT32_MAX;
    return 0;
}

int diagnostics_call(const struct diagnostics *client, enum diagnostics_command command,
                     const uint8_t *payload, struct diagnostics_reply *reply, int64_t deadline,
                     struct error *error)
{
    SCOPED_DESCRIPTOR int connection = connect_patiently(client, deadline, error);
    if (connection < 0)
        return -1;
    if (exchange(connection, command, payload, reply, deadline) == 0)
        return take(connection, -1);
    if (errno == ETIMEDOUT)
        return fail(error, ERROR_TIMED_OUT,
                    "the .NET runtime of process %d did not answer in time; see that the process "
                    "is not stopped, or raise --timeout",
                    client->pid);
    if (errno == EPROTO)
        return fail(error, ERROR_BAD_INPUT,
                    "the diagnostics socket of process %d gave an answer that is not .NET's",
                    client->pid);
    return process_check(client->pid, error)
               ?: fail(error, ERROR_SYSTEM,
                       "the .NET runtime of process %d hung up without an answer; it may be "
                       "shutting down",
                       client->pid);
}
