/*
 * Libraries that are loaded on demand, so that other commands do not start more slowly for them.
 * A list of functions, written as a macro that applies its argument to each name, becomes the
 * members of a struct and the code that fills them in.
 */
#pragma once

#include <dlfcn.h>

#include "base/error.h"

#define LOADER_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define LOADER_FIND(name) &&(table->name = dlsym(library, #name))

/* Fills in `*table`, and is 0 or a failure. The library stays loaded. */
#define LOADER_LOAD(FUNCTIONS, file, package, error)                                               \
    ({                                                                                             \
        void *library = dlopen(file, RTLD_LAZY | RTLD_NODELETE);                                   \
        library FUNCTIONS(LOADER_FIND)                                                             \
            ? 0                                                                                    \
            : fail(error, ERROR_SYSTEM, "%s; install the package %s", dlerror(), package);         \
    })
