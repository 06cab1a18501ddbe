/* What a binary's size allows, and what its parsers have used of that. */
#include "symbolize/allowance.h"

#include <string.h>
#include <sys/param.h>

#define EXPANSION_BASE (UINT64_C(64) << 20)
#define EXPANSION_FACTOR 32
#define EXPANSION_LIMIT (UINT64_C(8) << 30)

void allowance_grant(struct allowance *allowance, uint64_t file_size)
{
    allowance->granted += file_size * EXPANSION_FACTOR;
}

bool allowance_spend(struct allowance *allowance, uint64_t bytes)
{
    uint64_t limit = EXPANSION_BASE + allowance->granted;
    if (atomic_fetch_add(&allowance->spent, bytes) + bytes > MIN(limit, EXPANSION_LIMIT))
        allowance_refuse(allowance,
                         "its names and tables expand to more than 32 times its size, or to 8 GiB");
    return !allowance->excess;
}

const char *allowance_spend_text(struct allowance *allowance, const char *text)
{
    return !allowance->excess && allowance_spend(allowance, strlen(text)) ? text : "";
}

void allowance_refuse(struct allowance *allowance, const char *excess)
{
    atomic_compare_exchange_strong(&allowance->excess, &(const char *){NULL}, excess);
}
