/*
 * The buffer protocol between the recorder and an agent inside a .NET or Mono process. The agent
 * asks, on a SOCK_SEQPACKET socket, and every request gets an answer, which may be a refusal.
 *
 * Allocating also gives the agent a socket for commands. Each message on it carries a descriptor,
 * which the agent closes once the buffer is up to date. Its end is the end of the recording.
 */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define MANAGED_VERSION 1
#define MANAGED_SLOT_LIMIT (1U << 23)
#define MANAGED_CHUNK 4096

/* "NAME:SECRET" for a launched command: an abstract socket, and the text of its first request. */
#define MANAGED_ADDRESS_VARIABLE "COVTRACE_RECORDER"
/* Set where an agent is to publish the names of compiled methods. */
#define MANAGED_NAMES_VARIABLE "COVTRACE_NAMES"

/*
 * A resident agent maps a memfd of this name, with its version and the number of a descriptor.
 * Whoever may take that descriptor from the process can send a socket through it, to begin anew.
 */
#define MANAGED_DOOR_FORMAT "covtrace-door-%u-%d"

enum managed_verb {
    MANAGED_ALLOCATE,       /* answers with `options` and enum managed_descriptor */
    MANAGED_TRACK_ASSEMBLY, /* `text` is its path; a refusal leaves it out */
    MANAGED_TRACK_METHODS,  /* these four list an assembly's points, in the order of tokens */
    MANAGED_GET_SEQUENCE_POINTS,
    MANAGED_GET_BRANCH_POINTS,
    MANAGED_GET_INLINED,
    MANAGED_ARMED,      /* every assembly so far is watched, but for the reasons in the buffer */
    MANAGED_BEGIN_TEST, /* answered when the test's span has begun */
    MANAGED_NOTE,
    MANAGED_CLOSE, /* the target has its own code back */
    MANAGED_VERB_COUNT,
};

enum managed_list {
    LIST_METHODS,
    LIST_SEQUENCE_POINTS,
    LIST_BRANCH_POINTS,
    LIST_INLINED, /* for a precompiled method, those that it holds copies of */
    LIST_COUNT,
};

enum managed_descriptor {
    MANAGED_BUFFER,
    MANAGED_COMMANDS,
    MANAGED_DESCRIPTOR_COUNT,
};

enum managed_options {
    MANAGED_COUNTS = 1,
    MANAGED_TESTS = 2,
    /* Of an assembly. */
    MANAGED_PRECOMPILED = 4,
    MANAGED_INLINING_UNKNOWN = 8,
    MANAGED_INLINES_OTHERS = 16, /* an inlinee may be of any precompiled assembly */
};

enum managed_method_flags {
    METHOD_PROBES_ENTRY = 1,
    METHOD_IS_TEST = 2,
    METHOD_IS_GENERIC = 4,
    METHOD_MAY_BE_INLINED = 8,
};

/* A method, a sequence point or a branch point. Slots count from the assembly's first. */
struct managed_point {
    uint32_t token;
    union {
        uint32_t offset;
        uint32_t code_size; /* of a method */
        uint32_t inlinee;
    };
    union {
        uint32_t path;  /* 0 for falling through, else the position of the target */
        uint32_t flags; /* of a method */
    };
    uint32_t slot;
};

/* Only as much of `text` is sent as it holds. */
struct managed_request {
    uint32_t verb;
    union {
        uint32_t version;  /* to allocate */
        uint32_t assembly; /* to list, or to begin a test */
    };
    union {
        uint64_t slot_count;
        uint64_t address; /* at which the assembly is loaded, or 0 */
        uint64_t first;   /* of a list */
        uint64_t slot;    /* of a test */
    };
    char text[PATH_MAX];
};

/* Only as many points are sent as `count` says. */
struct managed_answer {
    uint32_t refusal; /* an enum error_kind */
    uint32_t id;
    uint32_t options;
    uint32_t first_slot, slot_count;
    uint32_t method_rows; /* of an assembly, those that are left out included */
    uint32_t count, more;
    struct managed_point points[MANAGED_CHUNK];
};

/* The agent adds to a counter or sets its low byte, and the recorder exchanges it for 0. */
struct managed_buffer {
    uint64_t counters[MANAGED_SLOT_LIMIT];
    /* The enum point_state for which a slot is unobserved. A method's covers all its points. */
    uint8_t reasons[MANAGED_SLOT_LIMIT];
    uint8_t gap; /* the reason for every slot, if the connection were to end now */
};

static inline size_t managed_answer_size(const struct managed_answer *answer)
{
    return offsetof(struct managed_answer, points) + answer->count * sizeof(struct managed_point);
}

_Static_assert(sizeof(struct managed_point) == 16, "fixed layout");
_Static_assert(offsetof(struct managed_request, text) == 16, "fixed layout");
_Static_assert(offsetof(struct managed_answer, points) == 32, "fixed layout");
