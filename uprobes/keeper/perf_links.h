/*
 * Links for kernels without uprobe_multi: one tracefs event holds many probes, and a perf event
 * on each of the members' threads, inherited by their children, turns it on.
 */
#pragma once

#include "uprobes/keeper/state.h"

/*
 * Moves to the front as many sites as one event can tell apart, which is one for each offset in a
 * page, and returns their number.
 */
size_t perf_link_gather(const struct module *module, uint32_t *sites, size_t count);

/* Opens `link` for its sites. Fails with errno, and the caller closes what it holds by then. */
int perf_link_open(struct keeper *keeper, const struct module *module, struct link *link);

void perf_event_remove(int tracefs, const char *event);
