/* Tells a program's own code from what its toolchain brought: the default filters. */
#pragma once

#include "symbolize/source_map.h"

struct toolchain {
    char *go_root; /* the folder of Go's library; "" if paths are trimmed, NULL unless it is Go */
    bool is_rust;
};

void toolchain_init(struct toolchain *toolchain, const struct source_map *map);
void toolchain_deinit(struct toolchain *toolchain);

/* Whether a source is a system header, or part of a standard library or runtime. */
bool toolchain_owns_file(const struct toolchain *toolchain, const char *path);

/* The same for a function without debug information, by its readable name. */
bool toolchain_owns_function(const struct toolchain *toolchain, const char *title);
