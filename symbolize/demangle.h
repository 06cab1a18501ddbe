/* Readable names for linkage names. */
#pragma once

/*
 * Both return a string to be freed. C++, Rust and D names are demangled, Rust's without the hash;
 * any other name is returned as it is.
 */
char *demangle(const char *name);

/* The name of the function that a clone or part such as "f.constprop.0" or "f.cold" came from. */
char *demangle_strip_clone(const char *name);
