/* Closes links in the background: each close waits up to 0.1 s in the kernel. */
#pragma once

#include "uprobes/keeper/state.h"

struct closer *closer_create(void);

/*
 * Takes over the link. `tracefs` is where its event, if it has one, is then removed. One that
 * `can_wait` traps in no process any more, and gives way to the links that any covtrace is making.
 */
void closer_add(struct closer *closer, struct link link, int tracefs, bool can_wait);

bool closer_is_idle(struct closer *closer);

/* Returns when all have closed. While it `hurries`, they give way to nobody. */
void closer_wait(struct closer *closer, bool hurries);
