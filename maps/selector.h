/* What the planner tells a probe about its branch. */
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

/* For one site. */
#define OUTCOME_LIMIT 255
