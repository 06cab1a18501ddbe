/* Readable names for linkage names. */
#pragma once

#include <stdbool.h>

/*
 * All strings are the caller's to free. C++, Rust and D names are demangled, Rust's without the
 * hash; any other name is returned as it is.
 */
char *demangle(const char *name);
char *demangle_without_parameters(const char *name);

/* The name of the function that a clone or part such as "f.constprop.0" or "f.cold" came from. */
char *demangle_strip_clone(const char *name);

/* Whether the name is that of a part, "f.cold" or "f.part.0", and not of a whole function. */
bool demangle_is_fragment(const char *name);
