/* Tells a program's own code from what its toolchain brought: the default filters. */
#pragma once

#include "symbolize/source_map.h"

/* What the name of a function that has none starts with; its address in hex follows. */
#define TOOLCHAINS_UNNAMED "sub_"

/* The folder of Go's library, to be freed: "" if paths are trimmed, NULL for other languages. */
char *toolchains_go_root(const struct source_map *map);

/* Whether a source is a system header, or part of a standard library or runtime. */
bool toolchains_own_file(const char *path, const char *go_root);

/* The same for a function without debug information, by its readable name. */
bool toolchains_own_function(const char *title);
