/* Going into the background, with the caller's shell waiting until the work has begun. */
#pragma once

#include "base/error.h"

/*
 * Forks. The child gets `*parent`, a socket for detach_complete(). The parent leaves it at -1, and
 * returns its exit status once the child has completed or exited.
 */
int detach_begin(int *parent, struct error *error);

/* Lets the parent exit, and gives up its standard streams. */
void detach_complete(int parent);
