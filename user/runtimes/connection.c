/* Answers one agent, which is a part of the target and is trusted no further than that. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/text.h"
#include "base/thread.h"
#include "user/runtimes/state.h"

#define PATIENCE (20 * SECOND)

enum {
    CONNECTION_LIMIT = 512,
    OFFER_LIMIT = 1 << 16,
};

struct exchange {
    struct connection *connection;
    struct managed_request request;
    struct managed_answer answer;
    struct descriptors sent;
    size_t offers;
};

static int refuse(const struct exchange *exchange, struct error *error, const char *what)
{
    return fail(error, ERROR_BAD_INPUT, "the agent in process %d sent %s",
                exchange->connection->pid, what);
}

/* The seals keep a target from shrinking the memory under the recorder. */
static int on_allocate(struct exchange *exchange, struct error *error)
{
    struct connection *connection = exchange->connection;
    const struct managed_request *request = &exchange->request;
    const struct settings *settings = &connection->recorder->settings;
    if (connection->is_launched &&
        strcmp(request->text, connection->recorder->runtimes->secret) != 0)
        return fail(error, ERROR_NOT_PERMITTED, "process %d is not the command's", connection->pid);
    if (request->version != MANAGED_VERSION)
        return fail(error, ERROR_INCOMPATIBLE_VERSION,
                    "the agent in process %d speaks version %u, and this covtrace version %d",
                    connection->pid, request->version, MANAGED_VERSION);
    if (connection->buffer || request->slot_count > MANAGED_SLOT_LIMIT)
        return fail(error, ERROR_TOO_LARGE, "the agent in process %d asked for too much memory",
                    connection->pid);
    int commands[2];
    void *memory;
    SCOPED_DESCRIPTOR int file = memfd_create("covtrace-hits", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (ftruncate(file, sizeof(*connection->buffer)) ||
        fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) ||
        (memory = mmap(NULL, sizeof(*connection->buffer), PROT_READ | PROT_WRITE, MAP_SHARED, file,
                       0)) == MAP_FAILED)
        return fail_errno(error, "cannot make a buffer for process %d", connection->pid);
    LOCK_RECORDER(connection->recorder);
    connection->buffer = memory;
    if (connection->recorder->runtimes->is_stopping ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, commands))
        return fail(error, ERROR_NO_PROCESS, "the recording takes no more processes");
    connection->commands = commands[0];
    exchange->sent =
        (struct descriptors){MANAGED_DESCRIPTOR_COUNT,
                             {[MANAGED_BUFFER] = take(file, -1), [MANAGED_COMMANDS] = commands[1]}};
    exchange->answer.options = (settings->given.counts ? MANAGED_COUNTS : 0) |
                               (settings->test_functions ? MANAGED_TESTS : 0);
    return 0;
}

static int on_track_assembly(struct exchange *exchange, struct error *error)
{
    struct connection *connection = exchange->connection;
    if (++exchange->offers > OFFER_LIMIT)
        return refuse(exchange, error, "too many assemblies");
    struct planned_assembly *planned =
        assemblies_track(connection, exchange->request.text, exchange->request.address, error);
    if (!planned)
        return fail(error, ERROR_NOTHING_TO_TRACE, "the assembly is left out");
    LOCK_RECORDER(connection->recorder);
    uint32_t count = arrlenu(planned->plan.slots);
    bool fits = count <= MANAGED_SLOT_LIMIT - connection->slots_used;
    if (!fits || connection->is_late)
        memset(planned->reasons, fits ? POINT_PROCESS_MISSED : POINT_NOT_ARMED, count);
    if (!fits) {
        recorder_note(connection->recorder,
                      "a process has room for %u managed probes; narrow the plan with --module",
                      MANAGED_SLOT_LIMIT);
        return fail(error, ERROR_NOTHING_TO_TRACE, "the buffer is full");
    }
    exchange->answer.id = arrlenu(connection->assemblies);
    exchange->answer.first_slot = take(connection->slots_used, connection->slots_used + count);
    exchange->answer.slot_count = count;
    exchange->answer.method_rows = planned->plan.method_rows;
    exchange->answer.options = planned->plan.options;
    arrput(connection->assemblies,
           ((struct loaded_assembly){planned, exchange->answer.first_slot}));
    return 0;
}

static const struct planned_assembly *find_assembly(const struct exchange *exchange)
{
    const struct loaded_assembly *all = exchange->connection->assemblies;
    return exchange->request.assembly < arrlenu(all) ? all[exchange->request.assembly].planned
                                                     : NULL;
}

static int on_list(struct exchange *exchange, struct error *error)
{
    const struct planned_assembly *planned = find_assembly(exchange);
    const struct managed_point *list =
        planned ? planned->plan.lists[exchange->request.verb - MANAGED_TRACK_METHODS] : NULL;
    if (!planned || exchange->request.first > arrlenu(list))
        return refuse(exchange, error, "a request for points that do not exist");
    size_t left = arrlenu(list) - exchange->request.first;
    exchange->answer.count = MIN(left, MANAGED_CHUNK);
    exchange->answer.more = left > MANAGED_CHUNK;
    if (left)
        memcpy(exchange->answer.points, list + exchange->request.first,
               exchange->answer.count * sizeof(*list));
    return 0;
}

static int on_armed(struct exchange *exchange, struct error *error)
{
    (void)error;
    struct connection *connection = exchange->connection;
    struct process_status status = {0};
    process_read_status(connection->pid, &status);
    LOCK_RECORDER(connection->recorder);
    connection->armed_count = arrlenu(connection->assemblies);
    connection->is_late = false;
    if (!take(connection->was_armed, true))
        unwatched_meet(connection->recorder, connection->pid);
    if (connection->armed_count && !take(connection->has_record, true))
        connection->record = processes_begin(connection->recorder, connection->pid, status.name,
                                             connection->is_launched);
    if (connection->waiter >= 0) {
        send(connection->waiter, "", 1, MSG_NOSIGNAL);
        close(take(connection->waiter, -1));
    }
    return 0;
}

static char *name_test(struct covtrace *recorder, const struct planned_assembly *planned,
                       uint64_t slot)
{
    LOCK_RECORDER(recorder);
    uint32_t index = planned && slot < arrlenu(planned->plan.slots)
                         ? planned->plan.slots[slot].called
                         : LAYOUT_NONE;
    if (index == LAYOUT_NONE)
        return NULL;
    const struct layout_method *method =
        &recorder->recording.modules[planned->module].layout.methods[index];
    return managed_method_matches(recorder->settings.test_functions, method)
               ? string_format("%.*s", (int)strcspn(method->title, "("), method->title)
               : NULL;
}

static int on_begin_test(struct exchange *exchange, struct error *error)
{
    struct covtrace *recorder = exchange->connection->recorder;
    SCOPED_MEMORY char *name = name_test(recorder, find_assembly(exchange), exchange->request.slot);
    if (!name)
        return refuse(exchange, error, "the start of a test that does not exist");
    covtrace_mark(recorder, name, &(struct covtrace_error){0});
    return 0;
}

static int on_note(struct exchange *exchange, struct error *error)
{
    (void)error;
    SCOPED_MEMORY char *text = text_printable(exchange->request.text);
    recorder_note(exchange->connection->recorder, "%.300s", text);
    return 0;
}

static int on_close(struct exchange *exchange, struct error *error)
{
    (void)exchange, (void)error;
    return 0;
}

static int (*const handlers[MANAGED_VERB_COUNT])(struct exchange *, struct error *) = {
    [MANAGED_ALLOCATE] = on_allocate,
    [MANAGED_TRACK_ASSEMBLY] = on_track_assembly,
    [MANAGED_TRACK_METHODS] = on_list,
    [MANAGED_GET_SEQUENCE_POINTS] = on_list,
    [MANAGED_GET_BRANCH_POINTS] = on_list,
    [MANAGED_GET_INLINED] = on_list,
    [MANAGED_ARMED] = on_armed,
    [MANAGED_BEGIN_TEST] = on_begin_test,
    [MANAGED_NOTE] = on_note,
    [MANAGED_CLOSE] = on_close,
};

static int dispatch(struct exchange *exchange, ssize_t size, struct error *error)
{
    const struct managed_request *request = &exchange->request;
    if (size <= (ssize_t)offsetof(struct managed_request, text) ||
        ((const char *)request)[size - 1] || request->verb >= MANAGED_VERB_COUNT)
        return refuse(exchange, error, "a malformed request");
    if (!exchange->connection->buffer && request->verb != MANAGED_ALLOCATE)
        return refuse(exchange, error, "a request before it had a buffer");
    return handlers[request->verb](exchange, error);
}

/* An agent that breaks the protocol is cut off, and nothing that it watched stays "not hit". */
static void cut_off(struct connection *connection, const struct error *error)
{
    /* Anyone may connect to a launch's socket, and a stranger has no say in the recording. */
    if (connection->is_launched && !connection->buffer && error->kind != ERROR_INCOMPATIBLE_VERSION)
        return;
    LOCK_RECORDER(connection->recorder);
    connection->armed_count = 0;
    if (!connection->recorder->refusal.kind)
        connection->recorder->refusal = *error;
    if (connection->recorder->runtimes->is_stopping)
        return;
    recorder_note(connection->recorder, "%s", error->message);
    connection->recorder->runtimes->has_missed_process = true;
}

/* False at the end of the connection. */
static bool answer_one(struct exchange *exchange)
{
    struct connection *connection = exchange->connection;
    ssize_t size =
        channel_receive(connection->requests, &exchange->request, sizeof(exchange->request), NULL,
                        connection->buffer ? NEVER : clock_now() + PATIENCE);
    if (size < 0 && errno != EMSGSIZE)
        return false;
    memset(&exchange->answer, 0, offsetof(struct managed_answer, points));
    struct error error;
    if (dispatch(exchange, size, &error))
        exchange->answer.refusal = error.kind;
    bool is_fatal = exchange->answer.refusal && exchange->answer.refusal != ERROR_NOTHING_TO_TRACE;
    if (is_fatal)
        cut_off(connection, &error);
    int failed = channel_send(connection->requests, &exchange->answer,
                              managed_answer_size(&exchange->answer), &exchange->sent,
                              clock_now() + PATIENCE);
    descriptors_close(&exchange->sent);
    return !failed && !is_fatal && exchange->request.verb != MANAGED_CLOSE;
}

static void *serve(void *context)
{
    struct connection *connection = context;
    SCOPED_MEMORY struct exchange *exchange = memory_allocate(1, sizeof(*exchange));
    exchange->connection = connection;
    while (answer_one(exchange))
        continue;
    LOCK_RECORDER(connection->recorder);
    results_conclude(connection);
    if (connection->has_record)
        processes_end(connection->recorder, connection->record);
    if (connection->buffer)
        munmap(take(connection->buffer, NULL), sizeof(*connection->buffer));
    shutdown(connection->requests, SHUT_RDWR);
    close(take(connection->commands, -1));
    close(take(connection->waiter, -1));
    connection->has_ended = true;
    return NULL;
}

void connection_start(struct connection connection)
{
    struct runtimes *runtimes = connection.recorder->runtimes;
    struct connection *started = memory_resize(NULL, sizeof(*started));
    *started = connection;
    started->commands = -1;
    LOCK_RECORDER(connection.recorder);
    if (!runtimes->is_stopping && arrlenu(runtimes->connections) < CONNECTION_LIMIT &&
        thread_start(&started->thread, serve, started) == 0) {
        arrput(runtimes->connections, started);
        return;
    }
    if (!runtimes->is_stopping) {
        recorder_note(connection.recorder, "more managed processes ran at once than %d",
                      CONNECTION_LIMIT);
        runtimes->has_missed_process = true;
    }
    connection_free(started);
}

void connection_free(struct connection *connection)
{
    guard_close(&connection->requests);
    guard_close(&connection->waiter);
    arrfree(connection->assemblies);
    free(connection);
}
