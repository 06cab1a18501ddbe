/* What a probe counts, for --counts and --branches. The BPF programs and user space share it. */
#pragma once

#include "maps/selector.h"

enum tally_flags {
    TALLY_COUNTED = 1,      /* every hit is wanted */
    TALLY_CAPPED = 2,       /* it was retired early, so hits and outcomes have been missed */
    TALLY_BY_FILE_LINK = 4, /* while a link without a pid overlaps others, which of them counts */
};

/* One for each slot. A module's slots are its sites, and then the outcomes of their branches. */
struct slot_tally {
    __u64 count;
    union {
        __u32 first_outcome; /* of a site: a slot; they follow each other in order of key */
        __s32 key;           /* of an outcome */
    };
    struct selector selector;
    __u8 outcome_count;
    __u8 flags;
};

#define TALLIES_PER_PAGE 256

/* A site that stays armed reports to the keeper once in this many traps. */
#define TALLY_STRIDE 16

_Static_assert(sizeof(struct slot_tally) * TALLIES_PER_PAGE == 4096, "tallies fill a page");
