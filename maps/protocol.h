/*
 * The buffer protocol: how a producer of hits meets the recorder. The producer asks, and every
 * request gets an answer, which may be a refusal. The keeper of the uprobes is one producer.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/channel.h"
#include "base/error.h"

#define PROTOCOL_SITE_CHUNK 8192

enum verb {
    VERB_ALLOCATE,      /* answers with a buffer id and the buffer's descriptor */
    VERB_START,         /* carries the descriptors of enum start_descriptor */
    VERB_TRACK_PROCESS, /* answers with the process's id */
    VERB_END_PROCESS,
    VERB_TRACK_MODULE, /* carries the file and the process's root; a refusal leaves it out */
    VERB_GET_SITES,    /* the answer carries a file of struct stub_block, if the module has any */
    VERB_CONFIRM, /* all that is mapped has been offered: a refusal ends the attach untouched */
    VERB_LAUNCH,  /* the launched command may exec */
    VERB_ARMED,
    VERB_INTERRUPTED, /* a signal came before a site's block reached it */
    VERB_END_SPAN,    /* the slots that are `carried` belong to the span that ends */
    VERB_ADD_PROCESS, /* to the keeper a command; from it, news that the process has joined */
    VERB_COLLECT,     /* a command: what stubs have counted is to be in the buffer */
    VERB_RUNTIME,     /* a process is loading a managed runtime */
    VERB_GAP,         /* a process ran unwatched until now; `text` is the cause */
    VERB_NOTE,
    VERB_FAIL,
    VERB_CLOSE,
};

enum start_descriptor {
    START_ENTRIES,       /* the ring of struct entry_event */
    START_FOLLOWER,      /* the program array that the hit program tail-calls */
    START_TRAP_CONTEXTS, /* its struct trap_context for each CPU */
    START_MEMBERS,       /* the map of selected processes */
    START_DESCRIPTOR_COUNT,
};

enum module_role {
    MODULE_TARGET,  /* the executable of the selected process */
    MODULE_PROGRAM, /* the executable of one of its children */
    MODULE_LIBRARY,
};

/* What a kernel may lack, and a user may ask covtrace to do without. */
enum kernel_feature {
    FEATURE_UPROBE_MULTI = 1,
    FEATURE_PROCESS_FILTER = 2, /* a link's pid covers all threads */
    FEATURE_FORCED_WRITES = 4,  /* /proc/PID/mem writes to read-only text */
    FEATURE_FILE_LINKS = 8,     /* links without a pid; needs a view of every process */
    FEATURE_PERF_UPROBES = 16,
};

enum boundary {
    BOUNDARY_MARK,  /* `text` names the next span */
    BOUNDARY_TEST,  /* the function at `slot` names it */
    BOUNDARY_RESET, /* all hits so far are forgotten */
};

enum site_flags {
    SITE_STARTS_FUNCTION = 1,
    SITE_SPARE = 2,  /* armed only in a function that is running at the attach */
    SITE_PROVEN = 4, /* the keeper's own: it has trapped, so it may be armed by a write */
};

struct site {
    uint32_t offset; /* in the file */
    uint32_t flags;
};

/* Only as much of `text` is sent as it holds. */
struct request {
    uint32_t verb;
    uint32_t tag; /* tells the echo of a command from a late one */
    union {
        struct {
            uint32_t slot_count, version, features;
        } allocate;
        struct {
            int32_t pid;
            uint32_t from_start;
        } track_process; /* `text` is its name */
        struct {
            uint32_t id;
        } end_process, close;
        struct {
            uint32_t role;
            int64_t deadline;
        } track_module; /* `text` is its path */
        struct {
            uint32_t module, first;
        } get_sites;
        struct {
            uint32_t slot;
            uint32_t distance; /* in bytes, from the last byte that ran to the site */
        } interrupted;
        struct {
            uint32_t boundary, slot;
        } end_span;
        struct {
            int32_t pid;
            uint32_t flags;               /* enum member_flags */
            uint32_t from_start, failure; /* in the echo, where `text` is the failure's message */
        } add_process;
        struct {
            int64_t length;
        } gap;
        struct {
            uint32_t kind;
        } fail; /* `text` is the message */
    };
    char text[PATH_MAX];
};

/* Only as many sites are sent as `count` says. */
struct answer {
    struct error refusal;
    uint32_t id;
    uint32_t first_slot;
    uint32_t count;
    bool more;
    bool is_runtime; /* the module that is refused: each load of it is worth telling */
    struct site sites[PROTOCOL_SITE_CHUNK];
};

int protocol_send_request(int socket, const struct request *request,
                          const struct descriptors *descriptors, int64_t deadline);

/* Fails with errno, EPROTO for a malformed request. */
int protocol_receive_request(int socket, struct request *request, struct descriptors *descriptors,
                             int64_t deadline);

int protocol_send_answer(int socket, const struct answer *answer,
                         const struct descriptors *descriptors, int64_t deadline);
int protocol_receive_answer(int socket, struct answer *answer, struct descriptors *descriptors,
                            int64_t deadline);
