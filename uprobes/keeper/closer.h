/* Closes links in the background and side by side: each close waits 0.1 s in the kernel. */
#pragma once

#include "uprobes/keeper/state.h"

/* A pool's closes one link at a time, as other processes go on and need links of their own. */
struct closer *closer_create(bool takes_turns);

/* Takes over the link. `tracefs` is where its event, if it has one, is then removed. */
void closer_add(struct closer *closer, struct link link, int tracefs);

bool closer_is_idle(struct closer *closer);
void closer_wait(struct closer *closer);
