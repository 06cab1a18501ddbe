/*
 * Live control of a recording, over a Unix socket that only root and the user who started the
 * recording can use. A call is one request and one reply.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>
#include <sys/un.h>

#include "base/error.h"
#include "include/covtrace.h"

#define CONTROL_VERSION 1
#define CONTROL_CLIENT_LIMIT 32

enum control_verb {
    CONTROL_STATUS,
    CONTROL_SNAPSHOT, /* into the recording's own file */
    CONTROL_FETCH,    /* a snapshot, as the reply's output */
    CONTROL_RESET,
    CONTROL_MARK,
    CONTROL_STOP,
};

/* In every version, both messages begin with the version. */
struct control_request {
    uint32_t version;
    uint32_t verb;
    char name[1025];
};

/* Comes with a descriptor when the call has output. */
struct control_reply {
    uint32_t version;
    struct error error;
};

/* client.c */
struct sockaddr_un control_address(pid_t pid);

/* The pids of the processes being recorded, as an stb_ds array. */
pid_t *control_list(void);

/* `*output` is a descriptor to read the call's output from, or -1. */
int control_call(pid_t pid, enum control_verb verb, const char *name, int64_t deadline, int *output,
                 struct error *error);

/* server.c: it never waits for a client, and belongs to one thread. */
struct control_server {
    struct covtrace *recording;
    const char *output;
    struct sockaddr_un address;
    int events; /* an epoll descriptor: readable when control_server_serve() has work */
    int listener;
    int *clients;  /* oldest first */
    int *stoppers; /* clients that have asked for the end, and wait for it */
};

int control_server_init(struct control_server *server, struct covtrace *recording, pid_t pid,
                        const char *output, struct error *error);

/* Returns true when a client has asked for the recording to stop. */
bool control_server_serve(struct control_server *server);

/* Tells the clients that asked for the end how it went; `failure->kind` may be ERROR_NONE. */
void control_server_conclude(struct control_server *server, const struct error *failure);

/* Stops listening. Suits a zeroed struct, and may be repeated. */
void control_server_withdraw(struct control_server *server);
void control_server_deinit(struct control_server *server);
