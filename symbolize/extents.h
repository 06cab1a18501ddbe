/* Where a binary's functions lie: the only addresses from which decoding may begin. */
#pragma once

#include "symbolize/exceptions.h"

/* Code beyond this address is left out, so that 32 bits hold every address. */
#define EXTENT_LIMIT (UINT32_C(1) << 31)

/* A function, or one contiguous part of it. */
struct extent {
    uint32_t start, end;
    const char *name; /* the best symbol that starts here, or NULL */
    bool is_fragment; /* by its name a part split off a function: no call of that begins here */
};

struct extents {
    struct extent *all;     /* stb_ds array in address order; none overlap */
    struct extent *regions; /* the same, of the sections that may hold functions */
    uint32_t *resumptions;  /* stb_ds array: where exceptions land and Go's panics recover */
    struct exception_frame *guarded; /* as in struct exceptions */
};

/* Gathers them from the symbols and the exception tables. */
void extents_init(struct extents *extents, struct binary *binary);
void extents_deinit(struct extents *extents);

/* Adds an stb_ds array of functions known from elsewhere. */
void extents_add(struct extents *extents, const struct extent *more);

/* The element of `all` or `regions` that holds `address`, or NULL. */
const struct extent *extent_find(const struct extent *sorted, uint64_t address);
