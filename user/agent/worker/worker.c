/*
 * The process for one recording: a pool of libcovtrace's, which the agent gives processes to.
 *
 * Each request gets a thread, as a container that is about to start cannot wait for another's plan.
 * The main thread saves and reports. The worker ends when its socket does, and takes no signals.
 */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/thread.h"
#include "symbolize/process.h"
#include "user/agent/agent.h"
#include "user/agent/fields.h"
#include "user/agent/messages.h"
#include "user/agent/worker/ledger.h"
#include "user/agent/worker/samples.h"

#define TICK SECOND
#define HEARTBEAT (20 * SECOND)
#define STATUS_LAG (2 * SECOND) /* of the status behind the hits */
#define SEND_TIMEOUT (10 * SECOND)
#define SAVE_INTERVAL (2 * SECOND)
/* With no new hit there is only the time watched to bring up to date. */
#define IDLE_SAVE_INTERVAL (300 * SECOND)

enum {
    SOCKET = STDIN_FILENO,
    /* Saving takes one part in so many of a core: more at first, when most code is first hit. */
    EARLY_SAVE_SHARE = 20,
    SAVE_SHARE = 1000,
    AGE_SHARE = 16,
    MEMORY_GRAIN = 1 << 20,
};

struct job {
    json_t *orders;
    struct covtrace *recording;
    struct samples *samples;
    bool has_coverage;
    int dismissed;         /* an eventfd that is readable once the last request has been taken */
    pthread_rwlock_t open; /* each request's thread reads, and the end writes */
    atomic_uint additions; /* of processes that have begun to run, and of gaps */

    pthread_mutex_t ledger_lock;
    struct ledger ledger;

    /* The main thread's own. */
    struct error trouble; /* why the last save failed */
    bool is_unplanned;
    uint64_t saved_progress, sample_count, save_failures;
    int64_t began, last_save, next_save, next_profile, last_report;
    json_t *reported;
};

static void tell(const char *subject, json_t *content, int file)
{
    message_send(SOCKET, json_pack("{so}", subject, content), file, clock_now() + SEND_TIMEOUT);
}

static void add_process(struct job *job, json_t *message)
{
    pid_t pid = field_number(message, "add");
    int flags = field_number(message, "flags");
    struct covtrace_error error;
    bool from_start = false;
    bool failed = covtrace_add_process(job->recording, pid, flags, &from_start, &error);
    job->additions += !from_start || !(flags & COVTRACE_BEFORE_EXEC);
    struct process_status status;
    json_t *name = process_read_status(pid, &status) ? NULL : field_of_text(status.name);
    json_t *answer = json_pack("{si so* sb so*}", "added", pid, "name", name, "from_start",
                               from_start, "problem", failed ? field_of_text(error.message) : NULL);
    message_send(SOCKET, answer, -1, clock_now() + SEND_TIMEOUT);
}

static void fetch(struct job *job, int socket)
{
    struct error error;
    pthread_mutex_lock(&job->ledger_lock);
    SCOPED_DESCRIPTOR int sum = ledger_sum(&job->ledger, job->recording, &error);
    pthread_mutex_unlock(&job->ledger_lock);
    bool is_empty = sum < 0 && error.kind == ERROR_NOTHING_TO_TRACE;
    json_t *problem = sum < 0 ? field_of_text(error.message) : NULL;
    message_send(socket, json_pack("{so* sb}", "problem", problem, "empty", is_empty), sum, 0);
}

static void add_gaps(struct job *job, json_t *gaps)
{
    pthread_mutex_lock(&job->ledger_lock);
    job->additions += ledger_add_gaps(&job->ledger, gaps) && job->additions;
    pthread_mutex_unlock(&job->ledger_lock);
}

static void *take_requests(void *context);

static bool start_taker(struct job *job)
{
    pthread_t thread;
    return thread_start(&thread, take_requests, job) == 0 && pthread_detach(thread) == 0;
}

/* The thread that is awake does the work, and leaves the next request to a new one. */
static void *take_requests(void *context)
{
    struct job *job = context;
    for (bool has_successor = false; !has_successor;) {
        SCOPED_DESCRIPTOR int socket = -1;
        json_auto_t *message = message_receive(SOCKET, &socket, NEVER);
        if (!message) {
            eventfd_write(job->dismissed, 1);
            break;
        }
        pthread_rwlock_rdlock(&job->open);
        has_successor = start_taker(job);
        if (field(message, "gaps"))
            add_gaps(job, field(message, "gaps"));
        if (field(message, "add"))
            add_process(job, message);
        if (field(message, "fetch"))
            fetch(job, socket);
        pthread_rwlock_unlock(&job->open);
    }
    return NULL;
}

static void save(struct job *job, uint64_t progress, bool has_modules)
{
    int64_t used = clock_read(CLOCK_THREAD_CPUTIME_ID);
    pthread_mutex_lock(&job->ledger_lock);
    SCOPED_DESCRIPTOR int sum = ledger_sum(&job->ledger, job->recording, &job->trouble);
    if (sum >= 0 && ledger_store(&job->ledger, sum, &job->trouble) == 0)
        job->trouble = (struct error){0};
    pthread_mutex_unlock(&job->ledger_lock);
    bool has_failed = job->trouble.kind && job->trouble.kind != ERROR_NOTHING_TO_TRACE;
    job->is_unplanned = has_failed && !has_modules;
    if (has_failed && has_modules)
        job->save_failures++;
    else
        job->saved_progress = progress;
    job->last_save = clock_now();
    int64_t cost = clock_read(CLOCK_THREAD_CPUTIME_ID) - used;
    int64_t settled = MIN(cost * SAVE_SHARE, (job->last_save - job->began) / AGE_SHARE);
    job->next_save = job->last_save + MAX(MAX(SAVE_INTERVAL, cost * EARLY_SAVE_SHARE), settled);
}

static void send_profile(struct job *job)
{
    struct finished_profile profile = samples_finish(job->samples);
    SCOPED_DESCRIPTOR int file = profile.file;
    job->sample_count += profile.count;
    malloc_trim(0);
    job->next_profile = clock_now() + field_number(job->orders, "profile_interval");
    if (file >= 0)
        tell("profile",
             json_pack("{sI sI sI}", "from", (json_int_t)(profile.began / SECOND), "until",
                       (json_int_t)(profile.ended / SECOND), "samples", (json_int_t)profile.count),
             file);
}

/* What it holds that the kernel cannot take back, rounded so that it seldom changes. */
static json_int_t measure_memory(void)
{
    SCOPED_DESCRIPTOR int descriptor = process_open(getpid(), "statm", O_RDONLY);
    SCOPED_MEMORY char *text = file_read(descriptor, MEMORY_GRAIN, NULL);
    json_int_t resident = 0, shared = 0;
    sscanf(text ?: "", "%*d %lld %lld", &resident, &shared);
    return roundup((resident - shared) * getpagesize(), MEMORY_GRAIN);
}

static void tell_stored(int64_t until)
{
    tell("stored_until", json_integer(until), -1);
}

static void report(struct job *job, const struct covtrace_status *now, int64_t seen_until,
                   bool is_unsaved)
{
    const struct {
        const char *name;
        uint64_t value;
    } figures[] = {
        {"processes", now->processes},
        {"probes", now->probes},
        {"probes_armed", now->processes ? now->probes - MIN(now->probes_hit, now->probes) : 0},
        {"traps", now->traps},
        {"events_dropped", now->events_dropped},
        {"samples", job->sample_count},
        {"samples_dropped", now->stacks_dropped},
        {"save_failures", job->save_failures},
        {"memory", measure_memory()}};
    pthread_mutex_lock(&job->ledger_lock);
    json_t *status = json_pack("{so* so sb sb}", "totals", json_deep_copy(job->ledger.totals),
                               "trouble", field_of_text(job->trouble.message), "unsaved",
                               is_unsaved, "is_unplanned", job->is_unplanned);
    pthread_mutex_unlock(&job->ledger_lock);
    for (size_t index = 0; index < COUNT_OF(figures); index++)
        json_object_set_new(status, figures[index].name, json_integer(figures[index].value));
    if (!json_equal(status, job->reported) || clock_now() - job->last_report > HEARTBEAT) {
        tell("status", json_incref(status), -1);
        if (!is_unsaved)
            tell_stored(seen_until);
        job->last_report = clock_now();
    }
    json_decref(take(job->reported, status));
}

static void tick(struct job *job)
{
    int64_t seen_until = clock_wall() - STATUS_LAG;
    struct covtrace_status status = {.size = sizeof(status)};
    covtrace_status(job->recording, &status);
    uint64_t progress = job->has_coverage ? status.probes_hit + job->additions : 0;
    int64_t now = clock_now();
    bool is_stale = progress && now - job->last_save > IDLE_SAVE_INTERVAL;
    if ((progress != job->saved_progress || is_stale) && now >= job->next_save)
        save(job, progress, status.modules);
    if (job->samples && now >= job->next_profile)
        send_profile(job);
    report(job, &status, seen_until, progress != job->saved_progress);
}

/* The list ends with NULL, and borrows its strings. */
static const char **list_of(json_t *settings, const char *name)
{
    const char **list = NULL;
    each_element(item, field(settings, name))
        arrput(list, json_string_value(item));
    arrput(list, NULL);
    return list;
}

static int start_recording(struct job *job, struct covtrace_error *error)
{
    json_t *settings = field(job->orders, "recording", "settings");
    job->has_coverage = !field_is(settings, "none", "level");
    SCOPED_ARRAY const char **modules = list_of(settings, "modules");
    SCOPED_ARRAY const char **includes = list_of(settings, "include");
    SCOPED_ARRAY const char **excludes = list_of(settings, "exclude");
    SCOPED_ARRAY const char **functions = list_of(settings, "functions");
    struct covtrace_options options = {
        .size = sizeof(options),
        .pooled = true,
        .output = LEDGER_OUTPUT,
        .level = field_is(settings, "function", "level") ? COVTRACE_LEVEL_FUNCTION
                 : field_is(settings, "line", "level")   ? COVTRACE_LEVEL_LINE
                                                         : COVTRACE_LEVEL_BEST,
        .branches = json_is_true(field(settings, "branches")),
        .modules = job->has_coverage ? modules : (const char *const[]){"", NULL},
        .includes = includes,
        .excludes = excludes,
        .functions = functions,
        .sample_rate = field_number(settings, "profile"),
        .timeout_ms = field_number(job->orders, "plan_timeout") / MILLISECOND,
        .probe_limit = job->has_coverage ? field_number(job->orders, "probe_limit") : 1,
    };
    job->samples = options.sample_rate ? samples_create((int)options.sample_rate) : NULL;
    job->next_profile = clock_now() + field_number(job->orders, "profile_interval");
    struct covtrace_callbacks callbacks = {
        .size = sizeof(callbacks), .context = job->samples, .sample = samples_add};
    return covtrace_open(&job->recording, &options, error) ||
                   covtrace_add_consumer(job->recording, &callbacks, NULL, error) ||
                   covtrace_start(job->recording, error)
               ? -1
               : 0;
}

static void serve(struct job *job)
{
    struct pollfd ends[] = {{job->dismissed, POLLIN, 0},
                            {covtrace_phase_descriptor(job->recording, COVTRACE_ENDED), POLLIN, 0}};
    if (covtrace_wait(job->recording, COVTRACE_RECORDING, -1) != COVTRACE_RECORDING ||
        !start_taker(job))
        return;
    do
        tick(job);
    while (poll(ends, COUNT_OF(ends), TICK / MILLISECOND) <= 0);
    /* If the recording has ended by itself, no more requests are taken. */
    shutdown(SOCKET, SHUT_RD);
    eventfd_read(job->dismissed, &(eventfd_t){0});
    pthread_rwlock_wrlock(&job->open);
    pthread_rwlock_unlock(&job->open);
}

static int finish(struct job *job, struct error *error)
{
    bool has_failed = covtrace_wait(job->recording, COVTRACE_ENDED, 0) == COVTRACE_ENDED;
    int64_t ended = clock_wall();
    SCOPED_DESCRIPTOR int sum = ledger_stop(&job->ledger, job->recording, error);
    if (job->samples)
        send_profile(job);
    if (sum >= 0 && ledger_store(&job->ledger, sum, error))
        return -1;
    if (has_failed && error->kind)
        return -1;
    if (sum >= 0 || error->kind == ERROR_NOTHING_TO_TRACE || job->is_unplanned)
        tell_stored(ended);
    return 0;
}

static int work(struct job *job, struct error *error)
{
    rlim_t limit = field_number(job->orders, "memory_limit");
    setrlimit(RLIMIT_DATA, &(struct rlimit){limit, limit});
    /* The keeper keeps an image of this process, so it is forked before anything is read. */
    if (start_recording(job, (struct covtrace_error *)error))
        return -1;
    SCOPED_MEMORY char *news = NULL;
    if (ledger_init(&job->ledger, job->orders, &news, error))
        return -1;
    if (news)
        tell("news", field_of_text(news), -1);
    serve(job);
    return finish(job, error);
}

static void job_deinit(struct job *job)
{
    covtrace_close(job->recording);
    samples_destroy(job->samples);
    ledger_deinit(&job->ledger);
    guard_close(&job->dismissed);
    json_decref(job->reported);
    json_decref(job->orders);
}

int worker_run(struct error *error)
{
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    prctl(PR_SET_NAME, "covtrace-worker");
    mallopt(M_ARENA_MAX, 1);
    SCOPED(job_deinit)
    struct job job = {.orders = message_receive(SOCKET, &(int){0}, 0),
                      .dismissed = eventfd(0, EFD_CLOEXEC),
                      .open = PTHREAD_RWLOCK_INITIALIZER,
                      .ledger_lock = PTHREAD_MUTEX_INITIALIZER,
                      .ledger.earlier = -1,
                      .began = clock_now()};
    if (!job.orders)
        return fail(error, ERROR_USAGE, AGENT_WORKER_FLAG " is for the agent's own use");
    if (work(&job, error) == 0)
        return EXIT_SUCCESS;
    tell("failure", field_of_text(error->message), -1);
    return EXIT_FAILURE;
}
