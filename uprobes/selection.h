/* Applies the filters to a source map, and builds the layout's files, methods and scopes. */
#pragma once

#include "symbolize/toolchain.h"
#include "uprobes/plan.h"

struct selected_file {
    bool is_kept;
    uint32_t index; /* in the layout, or LAYOUT_NONE until it is needed */
};

struct selected_function {
    bool has_kept_name, is_kept;
    uint32_t method; /* in the layout, or LAYOUT_NONE until it is needed */
};

struct selected_copy {
    uint32_t nearest_kept; /* itself, a copy that it is inlined into, or LAYOUT_NONE */
    uint32_t scope;        /* in the layout, or LAYOUT_NONE until it is needed */
};

struct selection {
    struct source_map *map;
    const struct plan_filter *filter;
    struct layout *layout;
    struct toolchain toolchain;
    bool has_lines;     /* the program's own code has line tables */
    size_t undescribed; /* functions left out for having no debug information */
    /* One for each in the map. */
    struct selected_file *files;
    struct selected_function *functions;
    struct selected_copy *copies;
    struct method_slot *methods;
    struct line_owner *owners;
};

void selection_init(struct selection *selection, struct source_map *map,
                    const struct plan_filter *filter, struct layout *layout);
void selection_deinit(struct selection *selection);

/* The layout's index for a kept copy, which is added on first use. */
uint32_t selection_scope(struct selection *selection, uint32_t copy);

/* A place in the map as a place in the layout; unknown if the filters leave it out. */
struct source_place selection_place(struct selection *selection, struct source_place place);

/*
 * The same for a row. Compilers let rows stray over the borders of
 * inlined code, so the line of a function that is not watched everywhere is left out too.
 */
struct source_place selection_row(struct selection *selection, struct source_place place);
