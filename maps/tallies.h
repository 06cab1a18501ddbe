/* What a probe counts, for --counts and --branches. The BPF programs and user space share it. */
#pragma once

#include <linux/types.h>

/* How the registers at a site tell which way its branch goes. The result is an outcome's key. */
enum selector_kind {
    SELECT_NOTHING,
    SELECT_CONDITION, /* 1 if the x86 condition code in `detail` holds, else 0 */
    SELECT_INDEX,     /* the register that `detail` numbers */
    SELECT_TARGET,    /* the same, less the site's address */
    SELECT_SUM,       /* the two registers that its halves number, less the site's address */
};

struct selector {
    __u8 kind;
    __u8 detail;
};

enum tally_flags {
    TALLY_COUNTED = 1,      /* every hit is wanted */
    TALLY_CAPPED = 2,       /* it was retired early, so hits and outcomes have been missed */
    TALLY_BY_FILE_LINK = 4, /* while a link without a pid overlaps others, which of them counts */
};

#define OUTCOME_LIMIT 255

/* One for each slot. A module's slots are its sites, and then the outcomes of their branches. */
struct tally {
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

_Static_assert(sizeof(struct tally) * TALLIES_PER_PAGE == 4096, "tallies fill a page");
