/* HTTP requests, through libcurl. Redirects are never followed, so tokens go nowhere else. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct client;

struct client_request {
    const char *url;
    const char *token;     /* a bearer token, or NULL */
    char *const *headers;  /* an stb_ds array of further lines */
    const char *authority; /* a file of the certificates to trust; NULL for the system's */
    bool may_use_proxy;
    const void *body; /* to POST, or NULL */
    size_t body_size;
    int64_t timeout;
    size_t limit;                 /* of the part of the answer that is held at one time */
    const atomic_bool *cancelled; /* looked at every second; may be NULL */
    /* Takes a successful answer line by line, if it is set. Returning false ends the request. */
    bool (*on_line)(void *context, const char *line, size_t length);
    void *context;
};

struct client_answer {
    long status; /* 0 if none came */
    char *body;  /* an stb_ds array */
};

/* Call it before there are other threads. Any number of them may then share the client. */
int client_open(struct client **client, struct error *error);
void client_close(struct client *client);

/* Fails unless the status is 2xx. The message leaves out the URL, which may hold a password. */
int client_send(const struct client *client, const struct client_request *request,
                struct client_answer *answer, struct error *error);
void client_answer_deinit(struct client_answer *answer);

/* `text` as part of a URL; to be freed. */
char *client_escape(const struct client *client, const char *text);
