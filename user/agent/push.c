/* Pushes profiles to Pyroscope, from a thread and a queue that neither grow nor hold anyone up. */
#include <fcntl.h>
#include <sys/mman.h>

#include "base/thread.h"
#include "user/agent/secrets.h"
#include "user/agent/state.h"

#define PUSH_TIMEOUT (10 * SECOND)
#define FIRST_PAUSE (SECOND / 2)
/* What the profiles that are left at the end may take in all. */
#define FAREWELL (3 * SECOND)

enum {
    QUEUE_LIMIT = 64,
    ATTEMPT_LIMIT = 4,
    ANSWER_LIMIT = 64 << 10,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_SERVER_ERROR = 500,
};

struct parcel {
    char *url;
    int file;
};

/* The agent's lock guards it. */
struct pusher {
    pthread_t thread;
    pthread_cond_t changed;
    struct parcel *queue;
    int64_t closing_time; /* 0 until the end */
    bool is_failing;
};

static void parcel_deinit(struct parcel *parcel)
{
    free(parcel->url);
    guard_close(&parcel->file);
}

static int read_headers(char ***headers, const char *path, struct error *error)
{
    *headers = NULL;
    if (path && secrets_read_lines(headers, path, error))
        return -1;
    if (path && !*headers)
        return fail(error, ERROR_BAD_INPUT, "%s is empty; put headers in it, or do not name it",
                    path);
    array_each(header, *headers) {
        size_t length = strcspn(*header, ": \t");
        if (!length || (*header)[length] != ':')
            return fail(error, ERROR_BAD_INPUT, "%s must hold lines of the form Name: value", path);
    }
    arrput(*headers, string_copy("Content-Type: application/octet-stream"));
    return 0;
}

/* `status` is the server's answer, or 0. */
static int send_once(struct agent *agent, const struct parcel *parcel, int64_t timeout,
                     long *status, struct error *error)
{
    size_t size = lseek(parcel->file, 0, SEEK_END);
    void *body = mmap(NULL, size, PROT_READ, MAP_SHARED, parcel->file, 0);
    if (body == MAP_FAILED)
        return fail_errno(error, "cannot read the profile");
    char **headers;
    SCOPED(client_answer_deinit) struct client_answer answer = {0};
    int result = read_headers(&headers, agent->options->push_headers_file, error);
    struct client_request request = {.url = parcel->url,
                                     .headers = headers,
                                     .may_use_proxy = true,
                                     .body = body,
                                     .body_size = size,
                                     .timeout = timeout,
                                     .limit = ANSWER_LIMIT};
    result = result ?: client_send(agent->client, &request, &answer, error);
    *status = answer.status;
    strings_free(headers);
    munmap(body, size);
    return result;
}

static int deliver(struct agent *agent, const struct parcel *parcel, int64_t timeout,
                   struct error *error)
{
    for (int attempt = 1;; attempt++) {
        long status = 0;
        if (send_once(agent, parcel, timeout, &status, error) == 0)
            return 0;
        bool may_pass = !status || status == HTTP_TOO_MANY_REQUESTS || status >= HTTP_SERVER_ERROR;
        if (!may_pass || attempt == ATTEMPT_LIMIT ||
            !agent_pause(agent, FIRST_PAUSE << (attempt - 1)))
            return -1;
        LOCK_AGENT(agent);
        agent->totals.push_retries++;
    }
}

static void *run(void *argument)
{
    struct agent *agent = argument;
    struct pusher *pusher = agent->pusher;
    LOCK_AGENT(agent);
    for (;;) {
        while (!arrlenu(pusher->queue) && !pusher->closing_time)
            pthread_cond_wait(&pusher->changed, &agent->lock);
        int64_t timeout = pusher->closing_time ? pusher->closing_time - clock_now() : PUSH_TIMEOUT;
        if (!arrlenu(pusher->queue) || timeout < MILLISECOND)
            return NULL;
        SCOPED(parcel_deinit) struct parcel parcel = pusher->queue[0];
        arrdel(pusher->queue, 0);
        struct error error;
        pthread_mutex_unlock(&agent->lock);
        bool failed = deliver(agent, &parcel, timeout, &error);
        pthread_mutex_lock(&agent->lock);
        ++*(failed ? &agent->totals.pushes_dropped : &agent->totals.pushed);
        if (!take(pusher->is_failing, failed) && failed)
            agent->options->say("profiles are being dropped, as --push-url does not take them: %s",
                                error.message);
    }
}

int push_open(struct agent *agent, struct error *error)
{
    const char *url = agent->options->push_url;
    if (!url)
        return 0;
    if ((!text_starts_with(url, "http://") && !text_starts_with(url, "https://")) ||
        strpbrk(url, "?# "))
        return fail(error, ERROR_USAGE, "--push-url takes the server, as in http://pyroscope:4040");
    char **headers;
    int status = read_headers(&headers, agent->options->push_headers_file, error);
    strings_free(headers);
    if (status)
        return -1;
    agent->pusher = memory_allocate(1, sizeof(*agent->pusher));
    pthread_cond_init(&agent->pusher->changed, NULL);
    if (thread_start(&agent->pusher->thread, run, agent) == 0)
        return 0;
    free(take(agent->pusher, NULL));
    return fail_errno(error, "cannot start a thread");
}

void push_add(struct agent *agent, json_t *recording, json_t *interval, int file)
{
    struct pusher *pusher = agent->pusher;
    if (!pusher || !field_number(interval, "samples"))
        return;
    if (arrlenu(pusher->queue) == QUEUE_LIMIT) {
        parcel_deinit(&pusher->queue[0]);
        arrdel(pusher->queue, 0);
        agent->totals.pushes_dropped++;
    }
    /* These names have been checked, and hold none of the series' punctuation. */
    SCOPED_MEMORY char *series =
        string_format("%s{namespace=%s,container=%s,node=%s}", field_text(recording, "workload"),
                      field_text(recording, "namespace"), field_text(recording, "container"),
                      agent->options->node);
    SCOPED_MEMORY char *name = client_escape(agent->client, series);
    const char *server = agent->options->push_url;
    char *url = string_format(
        "%s%singest?format=pprof&spyName=covtrace&name=%s&from=%lld&until=%lld&sampleRate=%lld",
        server, *basename(server) ? "/" : "", name, field_number(interval, "from"),
        field_number(interval, "until"), field_number(recording, "settings", "profile"));
    arrput(pusher->queue, ((struct parcel){url, fcntl(file, F_DUPFD_CLOEXEC, 0)}));
    pthread_cond_signal(&pusher->changed);
}

void push_close(struct agent *agent)
{
    struct pusher *pusher = agent->pusher;
    if (!pusher)
        return;
    pthread_mutex_lock(&agent->lock);
    pusher->closing_time = clock_now() + FAREWELL;
    pthread_cond_signal(&pusher->changed);
    pthread_mutex_unlock(&agent->lock);
    pthread_join(pusher->thread, NULL);
    array_each(parcel, pusher->queue)
        parcel_deinit(parcel);
    arrfree(pusher->queue);
    free(take(agent->pusher, NULL));
}
