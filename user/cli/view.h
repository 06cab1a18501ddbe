/* What standard error shows meanwhile: progress during a slow attach, then live totals. */
#pragma once

#include "include/covtrace.h"

struct view;

/* Live totals are shown only if `live`, and only on a terminal. Destroy it after the recording. */
struct view *view_create(struct covtrace *recording, bool live);
void view_update(struct view *view, const struct covtrace_status *status);
void view_clear(struct view *view);
void view_destroy(struct view *view);
