/* Merging recordings, in any order and grouping, with the same result. */
#pragma once

#include "user/store/recording.h"

/*
 * Adds `part` to `whole`, and leaves in `part` only what is still to be freed. Both were read from
 * the store. Modules of one build, level and layout become one. Others stay side by side, and the
 * reports work out what they say together.
 */
void recording_merge(struct recording *whole, struct recording *part);
