/*
 * Names the code of a .NET process from EventPipe, which loads nothing into it. A trace tells of
 * each method as it is compiled. When it stops, or the process exits, it lists all the methods that
 * have run, and only this rundown has the ReadyToRun ones.
 */
#include "user/runtimes/dotnet/names.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/memory.h"
#include "base/thread.h"
#include "user/runtimes/dotnet/diagnostics.h"
#include "user/runtimes/dotnet/nettrace.h"

#define PATIENCE (10 * SECOND)

enum {
    BUFFER_MEGABYTES = 16,
    FORMAT_NETTRACE = 1,
    COMPILER_KEYWORD = 0x10,
    LEVEL_VERBOSE = 5,
    CHUNK_SIZE = 1 << 16,
};

/* The runtime waits for its reader, at its exit too, so each trace has a thread that only reads. */
struct trace {
    struct live_names *owner;
    int connection;
    uint64_t id;
    pthread_t thread;
};

struct live_names {
    struct diagnostics client;
    struct diagnostics_reply reply;
    struct trace *trace;
    pthread_mutex_t lock; /* guards `table` */
    struct name_table table;
};

static void *drain(void *context)
{
    struct trace *trace = context;
    SCOPED(nettrace_deinit) struct nettrace stream = {0};
    SCOPED_MEMORY char *chunk = memory_resize(NULL, CHUNK_SIZE);
    ssize_t size;
    while (descriptor_wait(trace->connection, POLLIN, NEVER) &&
           (size = read(trace->connection, chunk, CHUNK_SIZE)) > 0) {
        pthread_mutex_lock(&trace->owner->lock);
        nettrace_feed(&stream, chunk, size, &trace->owner->table);
        pthread_mutex_unlock(&trace->owner->lock);
    }
    return NULL;
}

static struct trace *start_trace(struct live_names *names)
{
    SCOPED_ARRAY uint8_t *payload = NULL;
    payload_put(&payload, BUFFER_MEGABYTES, 4);
    payload_put(&payload, FORMAT_NETTRACE, 4);
    payload_put(&payload, true, 1); /* a rundown at the end */
    payload_put(&payload, 1, 4);    /* one provider */
    payload_put(&payload, COMPILER_KEYWORD, 8);
    payload_put(&payload, LEVEL_VERBOSE, 4);
    payload_put_text(&payload, "Microsoft-Windows-DotNETRuntime");
    payload_put(&payload, 0, 4); /* no arguments */
    SCOPED_DESCRIPTOR int connection =
        diagnostics_call(&names->client, DIAGNOSTICS_COLLECT_TRACING, payload, &names->reply,
                         clock_now() + PATIENCE, &(struct error){0});
    if (connection < 0 || names->reply.failure)
        return NULL;
    struct reader answer = reader_make(names->reply.payload, names->reply.size);
    SCOPED_MEMORY struct trace *trace = memory_allocate(1, sizeof(*trace));
    *trace = (struct trace){names, connection, .id = reader_u64(&answer)};
    if (thread_start(&trace->thread, drain, trace))
        return NULL;
    connection = -1;
    return take(trace, NULL);
}

/* The answer comes once the rundown is written. What the socket holds is read after a shutdown. */
static void stop_trace(struct live_names *names, struct trace *trace)
{
    if (!trace)
        return;
    SCOPED_ARRAY uint8_t *payload = NULL;
    payload_put(&payload, trace->id, 8);
    if (!descriptor_wait(trace->connection, POLLRDHUP, 0))
        guard_close(
            &(int){diagnostics_call(&names->client, DIAGNOSTICS_STOP_TRACING, payload,
                                    &names->reply, clock_now() + PATIENCE, &(struct error){0})});
    shutdown(trace->connection, SHUT_RDWR);
    pthread_join(trace->thread, NULL);
    close(trace->connection);
    free(trace);
}

void live_names_renew(struct live_names *names, bool goes_on)
{
    if (names->trace)
        stop_trace(names, take(names->trace, goes_on ? start_trace(names) : NULL));
}

struct live_names *live_names_open(pid_t pid)
{
    struct live_names *names = memory_allocate(1, sizeof(*names));
    pthread_mutex_init(&names->lock, NULL);
    if (diagnostics_init(&names->client, pid, &(struct error){0}) == 0) {
        /* Code that is running has a runtime that has started, so there is nothing to wait for. */
        names->client.patient_until = 0;
        names->trace = start_trace(names);
    }
    live_names_renew(names, true);
    return names;
}

char *live_names_find(struct live_names *names, uint64_t address)
{
    pthread_mutex_lock(&names->lock);
    const char *name = name_table_find(&names->table, address);
    char *copy = name ? string_copy(name) : NULL;
    pthread_mutex_unlock(&names->lock);
    return copy;
}

void live_names_close(struct live_names *names)
{
    if (!names)
        return;
    live_names_renew(names, false);
    diagnostics_deinit(&names->client);
    name_table_deinit(&names->table);
    free(names);
}
