/* The requests of one managed agent. The recorder is a mock, which knows one assembly. */
#include <sys/socket.h>

#include "tests/fuzz/fuzz.h"
#include "user/runtimes/state.h"

enum {
    SLOT_COUNT = MANAGED_CHUNK + 1,
};

static struct planned_assembly assembly;

struct planned_assembly *assemblies_track(const struct connection *connection, const char *path,
                                          uint64_t address, struct error *error)
{
    (void)connection, (void)address, (void)error;
    assert(strlen(path) < PATH_MAX);
    return *path == '/' ? &assembly : NULL;
}

void recorder_note(struct covtrace *recorder, const char *format, ...)
{
    (void)recorder, (void)format;
}

uint32_t processes_begin(struct covtrace *recorder, pid_t pid, const char *name, bool from_start)
{
    (void)pid, (void)name, (void)from_start;
    return recorder->process_count++;
}

void processes_end(struct covtrace *recorder, uint32_t id)
{
    assert(id == --recorder->process_count);
}

void unwatched_meet(struct covtrace *recorder, pid_t pid)
{
    (void)recorder, (void)pid;
}

void results_conclude(struct connection *connection)
{
    assert(connection->armed_count <= arrlenu(connection->assemblies));
    array_each(loaded, connection->assemblies)
        assert(loaded->first_slot + SLOT_COUNT <= MANAGED_SLOT_LIMIT);
}

int covtrace_mark(struct covtrace *recording, const char *name, struct covtrace_error *error)
{
    (void)recording, (void)error;
    assert(strcmp(name, "Test") == 0);
    return 0;
}

static struct covtrace *recorder_once(void)
{
    static struct covtrace recorder = {.lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    static struct runtimes runtimes = {.secret = "secret"};
    if (take(recorder.runtimes, &runtimes))
        return &recorder;
    struct recorded_module module = {0};
    arrput(module.layout.methods, ((struct layout_method){.name = "Test", .title = "Test()"}));
    arrput(recorder.recording.modules, module);
    arrput(recorder.settings.test_functions, "Test");
    assembly.reasons = memory_allocate(SLOT_COUNT, 1);
    for (uint32_t slot = 0; slot < SLOT_COUNT; slot++) {
        arrput(assembly.plan.slots, ((struct managed_slot){.called = slot ? LAYOUT_NONE : 0}));
        arrput(assembly.plan.lists[LIST_SEQUENCE_POINTS], ((struct managed_point){.slot = slot}));
    }
    return &recorder;
}

/* False once the agent has been cut off. */
static bool ask(int socket, struct reader request)
{
    static struct managed_answer answer;
    if (!reader_left(&request) || send(socket, request.at, reader_left(&request), MSG_NOSIGNAL) < 0)
        return false;
    ssize_t size = channel_receive(socket, &answer, sizeof(answer), NULL, NEVER);
    assert(size < 0 || (size_t)size == managed_answer_size(&answer));
    return size > 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct covtrace *recorder = recorder_once();
    int ends[2];
    int status = socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends);
    assert(status == 0);
    connection_start((struct connection){
        .recorder = recorder, .requests = ends[1], .waiter = -1, .is_launched = size % 2});
    for (struct reader input = reader_make(data, size); ask(ends[0], fuzz_part(&input));)
        continue;
    close(ends[0]);
    struct connection *connection = arrpop(recorder->runtimes->connections);
    pthread_join(connection->thread, NULL);
    connection_free(connection);
    assert(!recorder->process_count);
    return 0;
}
