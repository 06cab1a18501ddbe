/* The places that the dynamic loader rewrites, where the file does not show what will run. */
#pragma once

#include "symbolize/binary.h"

#define RELOCATION_SIZE 8

struct relocation {
    uint64_t address;
    uint64_t target; /* the address in this module that it receives; 0 for any other value */
};

/* An stb_ds array in address order. */
struct relocation *relocations_read(const struct binary *binary);

/* The address in this module that the pointer at `address` holds once loaded; 0 if unknown. */
uint64_t relocations_pointer_at(const struct relocation *relocations, const struct binary *binary,
                                uint64_t address);

/* The name of the symbol whose address the slot at `address` receives; NULL if there is none. */
const char *relocations_import_at(const struct binary *binary, uint64_t address);
