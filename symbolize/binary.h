/* An x86-64 ELF executable or shared library, with its debug information wherever that lives. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

struct binary;

struct binary_options {
    const char *path;           /* as the target sees it: for messages, and to find a debuglink */
    int root;                   /* the target's root folder; borrowed while the binary is open */
    char *const *debug_folders; /* stb_ds array of --debug-dir values, in covtrace's own root */
};

/* Duplicates `descriptor`. A script, a foreign or a corrupt file is ERROR_BAD_INPUT. */
int binary_open(struct binary **binary, int descriptor, const struct binary_options *options,
                struct error *error);
void binary_close(struct binary *binary);

/* The build id in hex, or a hash of the content when there is none. */
const char *binary_identity(struct binary *binary);

/* Whether line tables were found. The first call searches for separate debug information. */
bool binary_has_lines(struct binary *binary);

/* Turns a file offset into an address from the module's base. False outside every PT_LOAD. */
bool binary_address_of_offset(const struct binary *binary, uint64_t offset, uint64_t *address);
