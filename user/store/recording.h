/* A recording in memory: what the recorder fills in, the store keeps and the reports read. */
#pragma once

#include "symbolize/layout.h"
#include "user/store/counts.h"
#include "user/store/gaps.h"
#include "user/store/spans.h"

struct recorded_frame {
    char *function; /* readable */
    char *file;     /* NULL if unknown */
    uint32_t line;
};

/* Who called a method the first time that it ran. */
struct recorded_stack {
    uint32_t method;
    bool cut;                      /* the outermost frames are missing */
    struct recorded_frame *frames; /* innermost first */
};

/*
 * All arrays in this header are stb_ds arrays. A module with an empty layout stands for one that
 * was loaded but left out: after a merge, no other recording of that build can then say "not hit".
 */
struct recorded_module {
    char *path;
    char *identity; /* as binary_identity() gives it */
    enum level level;
    struct layout layout;
    uint8_t *states;      /* an enum point_state for each point */
    uint8_t *edge_states; /* the same for each edge */
    /* How often each point and edge ran, and each method was entered. All NULL without counts. */
    uint64_t *counts, *edge_counts, *calls;
    struct recorded_stack *stacks;
    /* The store and merging fill these in; the recorder leaves them NULL. */
    char *origin;     /* equal for modules that were recorded together */
    uint8_t *partial; /* for each point, whether it is hit although some run did not watch it */
};

/* One process, or `count` short-lived ones of one name that were folded together. */
struct recorded_process {
    char *host;
    char *name;
    int32_t pid;
    uint32_t count;
    int64_t began, ended; /* when it was watched, in nanoseconds since 1970 */
    int64_t watched;      /* for how long, summed over `count` */
    bool from_start; /* its program was watched from its first instruction, start-up included */
};

struct span_hits {
    uint32_t module;
    uint32_t *points; /* ascending */
};

/* What ran between two marks: a test, or a request. Spans of one name count as one. */
struct recorded_span {
    char *name;
    struct span_hits *hits;
};

struct recording {
    int64_t began, ended; /* nanoseconds since 1970 */
    bool finished;        /* false in a checkpoint */
    bool by_name;         /* functions were chosen by name, so a file may have unwatched ones */
    struct recorded_module *modules;
    struct recorded_process *processes;
    struct gap *gaps;
    char **notes; /* sentences for the summary: what was left out or lost, and the remedy */
    struct span_set spans; /* as read from the store; the recorder uses store_writer_add_span() */
};

void recording_deinit(struct recording *recording);
void recorded_module_deinit(struct recorded_module *module);
void recorded_stack_deinit(struct recorded_stack *stack);

/* Orders stacks, whole and short ones first. Of several for one method, the first is kept. */
int recorded_stack_compare(const struct recorded_stack *one, const struct recorded_stack *other);

/* The state of each method of a module, in memory that the caller frees. */
uint8_t *method_states(const struct layout *layout, const uint8_t *point_states);

static inline bool state_is_unobserved(enum point_state state)
{
    return state > POINT_HIT;
}

/* The state of a whole from those of two parts: hit, else unobserved, else not hit. */
static inline enum point_state state_join(enum point_state left, enum point_state right)
{
    if (left == POINT_HIT || right == POINT_HIT)
        return POINT_HIT;
    return left > right ? left : right;
}
