/* The recorder's thread: answers the keeper's requests, and collects hits in between. */
#include <bpf/libbpf.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "user/recorder/recorder.h"
#include "user/runtimes/runtime.h"
#include "user/runtimes/runtimes.h"

#define COLLECT_INTERVAL (100 * MILLISECOND)
#define POOL_COLLECT_INTERVAL SECOND /* a pool runs for weeks, so its idle wake-ups count */

enum {
    NOTE_LIMIT = 100,
};

/* A request on its way to an answer. */
struct exchange {
    struct covtrace *recorder;
    struct request request;
    struct descriptors received;
    struct answer answer;
    struct descriptors sent;      /* borrowed */
    struct error command_failure; /* of planning a launched command */
    bool closed;
};

void recorder_note(struct covtrace *recorder, const char *format, ...)
{
    char note[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof(note), format, arguments);
    va_end(arguments);

    LOCK_RECORDER(recorder);
    if (arrlenu(recorder->recording.notes) >= NOTE_LIMIT)
        strcpy(note, "there were more notes than a recording keeps");
    array_each(earlier, recorder->recording.notes)
        if (strcmp(*earlier, note) == 0)
            return;
    arrput(recorder->recording.notes, string_copy(note));
}

static void reach(struct covtrace *recorder, enum covtrace_phase phase)
{
    LOCK_RECORDER(recorder);
    recorder->phase = phase;
    for (int each = 0; each <= (int)phase; each++)
        eventfd_write(recorder->phases[each], 1);
}

static void set_failure(struct covtrace *recorder, const struct error *failure)
{
    LOCK_RECORDER(recorder);
    if (!recorder->failure.kind)
        recorder->failure = *failure;
}

/* The last look at the flags, while the buffer is still there. */
static void drain(void *context, struct buffer *buffer)
{
    struct covtrace *recorder = context;
    if (recorder->entries)
        ring_buffer__consume(recorder->entries);
    hits_save_open_span(recorder);
    saving_refresh(recorder);
    recorder->final_counters = *buffer->counters;
    recorder->buffer = (struct buffer){0};
}

static int on_allocate(struct exchange *exchange, struct error *error)
{
    struct covtrace *recorder = exchange->recorder;
    LOCK_RECORDER(recorder);
    int id = buffer_table_allocate(&recorder->buffers, exchange->request.allocate.slot_count,
                                   exchange->request.allocate.version, error);
    if (id < 0)
        return -1;
    recorder->buffer = recorder->buffers.buffers[id];
    if (recorder->settings.given.branches || recorder->settings.given.counts)
        recorder->buffer = buffer_with_tallies(recorder->buffer);
    recorder->features = exchange->request.allocate.features;
    exchange->answer.id = id;
    exchange->sent = (struct descriptors){1, {recorder->buffer.descriptor}};
    return 0;
}

static int on_entry(void *recorder, void *record, size_t size)
{
    (void)size;
    const struct entry_event *event = record;
    struct covtrace_moment moment = {
        .time = (int64_t)event->time - clock_now() + clock_wall(),
        .pid = (pid_t)event->pid,
        .thread = (pid_t)event->thread,
        .thread_name = event->name,
    };
    /* With stacks, the profiler tells of the entry. */
    if (!((struct covtrace *)recorder)->settings.given.stacks)
        consumers_tell_entry(recorder, event->slot, &moment);
    return 0;
}

static void describe_engine(struct covtrace *recorder)
{
    uint32_t features = recorder->features;
    const char *attach = "perf events (the kernel has no uprobe_multi)";
    if (features & FEATURE_UPROBE_MULTI)
        attach = features & FEATURE_PROCESS_FILTER ? "uprobe_multi links"
                                                   : "uprobe_multi links without a pid";
    snprintf(recorder->totals.engine, sizeof(recorder->totals.engine), "%s, retired by %s", attach,
             features & FEATURE_FORCED_WRITES ? "writes" : "relinking");
    uint32_t best = FEATURE_UPROBE_MULTI | FEATURE_PROCESS_FILTER | FEATURE_FORCED_WRITES;
    if ((features & best) != best)
        recorder_note(recorder, "probes used %s; covtrace doctor tells more",
                      recorder->totals.engine);
}

static int on_start(struct exchange *exchange, struct error *error)
{
    struct covtrace *recorder = exchange->recorder;
    LOCK_RECORDER(recorder);
    describe_engine(recorder);
    recorder->maps = take(exchange->received, (struct descriptors){0});
    if (stacks_start(recorder, error))
        return -1;
    if (!recorder->settings.traced_functions)
        return 0;
    recorder->entries =
        ring_buffer__new(recorder->maps.numbers[START_ENTRIES], on_entry, recorder, NULL);
    return recorder->entries ? 0 : fail_errno(error, "cannot map the ring of method entries");
}

static int on_track_module(struct exchange *exchange, struct error *error)
{
    struct offer offer = {exchange->request.text, exchange->received.numbers[0],
                          exchange->received.numbers[1], exchange->request.track_module.role,
                          exchange->request.track_module.deadline};
    /* Looking out for runtimes would be most of what a pool of native programs costs. */
    if (exchange->recorder->settings.given.pooled && runtime_of_file(offer.path) &&
        runtimes_start(exchange->recorder, error))
        recorder_note(exchange->recorder, "managed code is not watched: %s", error->message);
    exchange->answer.is_runtime = runtime_of_file(offer.path);
    stacks_prepare(exchange->recorder, &offer);
    int index = tracking_add(exchange->recorder, &offer, error);
    if (index < 0)
        return -1;
    exchange->answer.id = index;
    exchange->answer.first_slot = exchange->recorder->watched[index].first_slot;
    return 0;
}

static int on_get_sites(struct exchange *exchange, struct error *error)
{
    struct covtrace *recorder = exchange->recorder;
    uint32_t index = exchange->request.get_sites.module, first = exchange->request.get_sites.first;
    if (index >= arrlenu(recorder->watched) || first > arrlenu(recorder->watched[index].sites))
        return fail(error, ERROR_BAD_INPUT, "module %u has no site %u", index, first);
    LOCK_RECORDER(recorder);
    struct watched *watched = &recorder->watched[index];
    size_t left = arrlenu(watched->sites) - first;
    exchange->answer.count = MIN(left, PROTOCOL_SITE_CHUNK);
    exchange->answer.more = left > exchange->answer.count;
    memcpy(exchange->answer.sites, watched->sites + first,
           exchange->answer.count * sizeof(struct site));
    if (watched->stub_blocks >= 0)
        exchange->sent = (struct descriptors){1, {watched->stub_blocks}};
    watched->claimed = true;
    return 0;
}

static int on_launch(const struct exchange *exchange, struct error *error)
{
    struct covtrace *recorder = exchange->recorder;
    *error = exchange->command_failure;
    if (error->kind)
        return -1;
    if (recorder->cancelled)
        return fail(error, ERROR_TIMED_OUT, "stopped before the command began");
    return launch_release(&recorder->launch, error);
}

/* These requests only tell the recorder something, and cannot be refused. */
static void on_news(struct exchange *exchange)
{
    struct covtrace *recorder = exchange->recorder;
    const struct request *request = &exchange->request;
    LOCK_RECORDER(recorder);
    switch (request->verb) {
    case VERB_TRACK_PROCESS:
        exchange->answer.id = processes_begin(recorder, request->track_process.pid, request->text,
                                              request->track_process.from_start);
        break;
    case VERB_END_PROCESS:
        processes_end(recorder, request->end_process.id);
        break;
    case VERB_ARMED:
        recorder->armed = true;
        recorder->recording.began = clock_wall();
        recorder->recording.by_name = recorder->settings.filter.functions;
        recorder->next_checkpoint = clock_now() + COLLECT_INTERVAL / 2;
        reach(recorder, COVTRACE_RECORDING);
        break;
    case VERB_INTERRUPTED:
        hits_interrupted(recorder, request->interrupted.slot, request->interrupted.distance);
        break;
    case VERB_END_SPAN:
        hits_end_span(recorder, request->end_span.boundary, request->end_span.slot, request->text);
        break;
    case VERB_RUNTIME:
        runtimes_expect(recorder, request->track_process.pid);
        break;
    case VERB_GAP:
        processes_add_gap(recorder, request->text, request->gap.length);
        break;
    case VERB_NOTE:
        recorder_note(recorder, "%s", request->text);
        break;
    case VERB_FAIL:
        if (!recorder->failure.kind)
            error_format(&recorder->failure, request->fail.kind, "%s", request->text);
        break;
    default:
        buffer_table_close(&recorder->buffers, request->close.id);
        exchange->closed = true;
    }
}

static int dispatch(struct exchange *exchange, struct error *error)
{
    switch (exchange->request.verb) {
    case VERB_ALLOCATE:
        return on_allocate(exchange, error);
    case VERB_START:
        return on_start(exchange, error);
    case VERB_TRACK_MODULE:
        return on_track_module(exchange, error);
    case VERB_GET_SITES:
        return on_get_sites(exchange, error);
    case VERB_CONFIRM:
        return runtimes_attach(exchange->recorder, exchange->recorder->pid, error)
                   ?: tracking_confirm(exchange->recorder, error);
    case VERB_LAUNCH:
        return on_launch(exchange, error);
    case VERB_ADD_PROCESS:
        stacks_add_process(exchange->recorder, exchange->request.add_process.pid);
        return 0;
    case VERB_CLOSE:
        runtimes_stop(exchange->recorder);
        on_news(exchange);
        return 0;
    default:
        on_news(exchange);
        return 0;
    }
}

static void answer_one(struct exchange *exchange)
{
    int socket = exchange->recorder->keeper.requests;
    if (protocol_receive_request(socket, &exchange->request, &exchange->received, 0)) {
        struct error lost;
        error_format(&lost, ERROR_SYSTEM,
                     "the process that holds the probes has ended, and the recording with it");
        set_failure(exchange->recorder, &lost);
        exchange->closed = true;
        return;
    }
    memset(&exchange->answer, 0, offsetof(struct answer, sites));
    exchange->sent.count = 0;
    struct error refusal;
    if (dispatch(exchange, &refusal))
        exchange->answer.refusal = refusal;
    descriptors_close(&exchange->received);
    protocol_send_answer(socket, &exchange->answer, &exchange->sent, NEVER);
    /* The keeper now loads its programs, which takes about as long as a plan. */
    if (exchange->request.verb == VERB_ALLOCATE && !exchange->answer.refusal.kind &&
        exchange->recorder->launch.path && tracking_plan_command(exchange->recorder, &refusal))
        exchange->command_failure = refusal;
}

static void collect(struct covtrace *recorder)
{
    LOCK_RECORDER(recorder);
    hits_collect(recorder);
    tallies_look(recorder);
    consumers_deliver(recorder);
    saving_checkpoint_if_due(recorder);
}

void *service_run(void *argument)
{
    struct covtrace *recorder = argument;
    SCOPED_MEMORY struct exchange *exchange = memory_allocate(1, sizeof(*exchange));
    exchange->recorder = recorder;
    recorder->buffers = (struct buffer_table){buffer_create_bpf_array, drain, recorder, NULL};
    for (int64_t next = clock_now() + COLLECT_INTERVAL; !exchange->closed;) {
        struct pollfd sources[] = {
            {recorder->keeper.requests, POLLIN, 0},
            {recorder->entries ? recorder->maps.numbers[START_ENTRIES] : -1, POLLIN, 0},
        };
        poll(sources, COUNT_OF(sources), clock_timeout(next));
        if (sources[1].revents)
            ring_buffer__consume(recorder->entries);
        if (sources[0].revents)
            answer_one(exchange);
        if (clock_now() >= next && !exchange->closed) {
            collect(recorder);
            next = clock_now() +
                   (recorder->settings.given.pooled ? POOL_COLLECT_INTERVAL : COLLECT_INTERVAL);
        }
    }
    runtimes_stop(recorder);
    stacks_stop(recorder);
    LOCK_RECORDER(recorder);
    buffer_table_deinit(&recorder->buffers);
    consumers_deliver(recorder);
    reach(recorder, COVTRACE_ENDED);
    return NULL;
}
