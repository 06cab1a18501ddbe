/* A profile as a tree of functions, with inlined calls spelled out and addresses forgotten. */
#pragma once

#include "user/profiler/profile.h"

enum call_kind {
    CALL_NATIVE = PROFILER_CODE_NATIVE,
    CALL_GENERATED = PROFILER_CODE_GENERATED,
    CALL_KERNEL = PROFILER_CODE_KERNEL,
    CALL_INLINED,
    CALL_LABEL, /* a process or a thread */
    CALL_CUT,
};

struct call_function {
    const char *name, *module;
};

struct call_node {
    uint32_t function; /* an index in `functions` */
    uint32_t depth;    /* 0 for a process */
    enum call_kind kind;
    struct profile_total self, total;
};

/* Borrows the profile's strings. */
struct call_tree {
    struct call_function *functions;
    struct call_node *nodes; /* each is followed by its descendants; siblings are in name order */
    char **labels;
};

void call_tree_init(struct call_tree *tree, const struct profile *profile);
void call_tree_deinit(struct call_tree *tree);
