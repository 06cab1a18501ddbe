/* Reads and writes the breakpoint bytes in a target's code, through /proc/PID/mem. */
#pragma once

#include "uprobes/keeper/state.h"

/* `bias` turns a file offset into an address. `sites` are ascending. */
struct text_edit {
    int memory;
    const struct module *module;
    uint64_t bias;
    const uint32_t *sites;
    size_t count;
};

/*
 * Both leave alone a site whose neighbouring bytes are not the module's, as after a dlclose.
 * Restoring is always safe. Arming is safe only for a site that has trapped, in a mapping of the
 * module's file, under a link that is still held: any other breakpoint kills the target.
 */
void text_restore(const struct text_edit *edit);
void text_arm(const struct text_edit *edit);

/* Restores every site of the module between two offsets, other tracers' sites aside. */
void text_restore_all(int memory, const struct module *module, uint64_t bias, uint64_t start,
                      uint64_t end);

enum site_state {
    SITE_UNKNOWN, /* unreadable, or not the module's code */
    SITE_PLAIN,
    SITE_TRAPS,
};

/* An enum site_state for each of the module's sites; the caller frees it. */
uint8_t *text_read_states(int memory, const struct image *image);
