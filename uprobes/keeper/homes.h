/* A home is an arena with the stubs in it. A process shares its homes with the children it forks.
 */
#pragma once

#include "uprobes/keeper/units.h"
#include "uprobes/stubs/stub.h"

struct home {
    struct arena arena;
    struct module *module;
    struct stub **stubs; /* for each unit; NULL until one is emitted */
    struct home_counter *counters;
    bool is_outdated; /* its tenants are to leave */
};

enum presence {
    STUB_ABSENT,
    STUB_PRESENT,
    STUB_DAMAGED, /* some of its patches are there, so it may have neither probes nor new ones */
};

/* One process's use of a home. */
struct tenancy {
    struct home *home;
    uint8_t *units;      /* an enum presence for each */
    uint32_t places_end; /* of those that it has in its page tables */
};

/* Adds a tenancy to the member. */
struct tenancy *home_create(struct keeper *keeper, struct member *member, struct remote *remote,
                            const struct image *image, struct error *error);

/* Ends the member's tenancy at `index`. The arena is unmapped through `remote`, unless it is NULL.
 */
void home_leave(struct keeper *keeper, struct member *member, size_t index, struct remote *remote);

struct tenancy *tenancy_of(const struct member *member, const struct image *image);

/* The unit's stub, emitted on first use; NULL if it cannot be. */
struct stub *home_stub(struct keeper *keeper, struct home *home, uint32_t unit);

/* Lets the profiler read the arena's places, which it cannot fault in. */
void tenancy_touch_places(struct tenancy *tenancy, int memory);

void tenancy_give_up(const struct tenancy *tenancy, enum point_state reason);

/* Marks every home that there is now. */
void homes_outdate(struct keeper *keeper);

/* A member that lives in an outdated home and is not in `tried`, an stb_ds array; or 0. */
pid_t homes_find_outdated(struct keeper *keeper, const pid_t *tried);
