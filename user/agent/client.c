/* HTTP requests. */
#include "user/agent/client.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/memory.h"
#include "user/agent/loader.h"

#define FUNCTIONS(EACH)                                                                            \
    EACH(curl_global_init)                                                                         \
    EACH(curl_easy_init)                                                                           \
    EACH(curl_easy_setopt)                                                                         \
    EACH(curl_easy_perform)                                                                        \
    EACH(curl_easy_getinfo)                                                                        \
    EACH(curl_easy_strerror)                                                                       \
    EACH(curl_easy_cleanup)                                                                        \
    EACH(curl_easy_escape) EACH(curl_free) EACH(curl_slist_append) EACH(curl_slist_free_all)

enum {
    CONNECT_SECONDS = 10,
    KEEPALIVE_SECONDS = 10,
    QUOTED_LIMIT = 300,
};

struct client {
    FUNCTIONS(LOADER_MEMBER)
};

struct transfer {
    const struct client *client;
    const struct client_request *request;
    struct client_answer *answer;
    CURL *handle;
    bool is_too_large;
};

int client_open(struct client **client, struct error *error)
{
    SCOPED_MEMORY struct client *table = memory_allocate(1, sizeof(*table));
    if (LOADER_LOAD(FUNCTIONS, "libcurl.so.4", "libcurl4", error))
        return -1;
    if (table->curl_global_init(CURL_GLOBAL_DEFAULT))
        return fail(error, ERROR_SYSTEM, "cannot set up libcurl");
    *client = take(table, NULL);
    return 0;
}

void client_close(struct client *client)
{
    free(client);
}

static bool has_succeeded(struct transfer *transfer)
{
    long *status = &transfer->answer->status;
    transfer->client->curl_easy_getinfo(transfer->handle, CURLINFO_RESPONSE_CODE, status);
    return *status / 100 == 2;
}

static size_t receive(char *bytes, size_t one, size_t size, void *context)
{
    (void)one;
    struct transfer *transfer = context;
    const struct client_request *request = transfer->request;
    char **body = &transfer->answer->body;
    bool by_line = request->on_line && has_succeeded(transfer);
    for (const char *rest = bytes, *end = bytes + size; rest < end;) {
        const char *newline = by_line ? memchr(rest, '\n', end - rest) : NULL;
        size_t length = (newline ? newline + 1 : end) - rest;
        transfer->is_too_large = arrlenu(*body) + length > request->limit;
        if (transfer->is_too_large)
            return 0;
        memcpy(arraddnptr(*body, length), rest, length);
        rest += length;
        if (!newline)
            break;
        SCOPED_ARRAY char *line = take(*body, NULL);
        if (!request->on_line(request->context, line, arrlenu(line)))
            return 0;
    }
    return size;
}

static int is_cancelled(void *flag, curl_off_t one, curl_off_t two, curl_off_t three,
                        curl_off_t four)
{
    (void)one, (void)two, (void)three, (void)four;
    return *(const atomic_bool *)flag;
}

static void configure(struct transfer *transfer)
{
    const struct client_request *request = transfer->request;
#define SET(name, value) transfer->client->curl_easy_setopt(transfer->handle, CURLOPT_##name, value)
    SET(URL, request->url);
    SET(PROTOCOLS_STR, "http,https");
    SET(USERAGENT, "covtrace");
    SET(NOSIGNAL, 1L);
    SET(WRITEFUNCTION, receive);
    SET(WRITEDATA, transfer);
    SET(TIMEOUT_MS, (long)(request->timeout / MILLISECOND));
    SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    SET(TCP_KEEPALIVE, 1L);
    SET(TCP_KEEPIDLE, (long)KEEPALIVE_SECONDS);
    SET(TCP_KEEPINTVL, (long)KEEPALIVE_SECONDS);
    if (!request->may_use_proxy)
        SET(NOPROXY, "*");
    if (request->authority) {
        SET(CAINFO, request->authority);
        SET(CAPATH, NULL);
    }
    if (request->token) {
        SET(HTTPAUTH, CURLAUTH_BEARER);
        SET(XOAUTH2_BEARER, request->token);
    }
    if (request->body) {
        SET(POSTFIELDS, request->body);
        SET(POSTFIELDSIZE_LARGE, (curl_off_t)request->body_size);
    }
    if (request->cancelled) {
        SET(XFERINFOFUNCTION, is_cancelled);
        SET(XFERINFODATA, request->cancelled);
        SET(NOPROGRESS, 0L);
    }
}

int client_send(const struct client *client, const struct client_request *request,
                struct client_answer *answer, struct error *error)
{
    *answer = (struct client_answer){0};
    struct transfer whole = {client, request, answer, client->curl_easy_init(), false};
    struct transfer *transfer = &whole;
    if (!whole.handle)
        return fail(error, ERROR_SYSTEM, "cannot set up libcurl");
    char cause[CURL_ERROR_SIZE] = "";
    struct curl_slist *headers = NULL;
    array_each(header, request->headers)
        headers = client->curl_slist_append(headers, *header);
    configure(transfer);
    SET(HTTPHEADER, headers);
    SET(ERRORBUFFER, cause);
    CURLcode code = client->curl_easy_perform(whole.handle);
    bool succeeded = has_succeeded(transfer);
    client->curl_easy_cleanup(whole.handle);
    client->curl_slist_free_all(headers);

    if (answer->status && !succeeded) {
        size_t length = MIN(arrlenu(answer->body), QUOTED_LIMIT);
        while (length && answer->body[length - 1] == '\n')
            length--;
        return fail(error, ERROR_BAD_INPUT, "it answered %ld: %.*s", answer->status, (int)length,
                    answer->body ?: "");
    }
    if (whole.is_too_large)
        return fail(error, ERROR_TOO_LARGE, "its answer is over %zu bytes", request->limit);
    return code ? fail(error, ERROR_SYSTEM, "%s", *cause ? cause : client->curl_easy_strerror(code))
                : 0;
}

void client_answer_deinit(struct client_answer *answer)
{
    arrfree(answer->body);
}

char *client_escape(const struct client *client, const char *text)
{
    char *escaped = client->curl_easy_escape(NULL, text, 0);
    char *copy = string_copy(escaped ?: "");
    client->curl_free(escaped);
    return copy;
}
