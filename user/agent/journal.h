/*
 * What a node's agent knows that it has not watched.
 *
 * There is a page for each recording, one for each workload that has a pod which is refused, and
 * one for what may concern any workload. A page is named by a JSON object as in struct container,
 * by one with only a "namespace" and a "workload", or by NULL. Times are nanoseconds since 1970.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "user/store/gaps.h"

struct journal {
    const char *node;
    struct journal_page *pages; /* the node's comes first */
    uint64_t changes;
};

/* `stored` is what journal_to_json() gave before, or NULL. Hits after `until` have been lost. */
void journal_init(struct journal *journal, const char *node, json_t *stored, int64_t until);
void journal_deinit(struct journal *journal);

/* Begins a recording's page. The node's gaps before that do not concern it. */
void journal_open_page(struct journal *journal, json_t *recording);

/* Adds the time from `began` until now, or until `ended` if that is earlier. */
void journal_add(struct journal *journal, json_t *about, const char *cause, int64_t began,
                 int64_t ended);

/* A container of the recording was watched from its first instruction. */
void journal_see_start(struct journal *journal, json_t *recording);

/* One was not. That counts unless it `started` before the node had an agent. */
void journal_miss_start(struct journal *journal, json_t *recording, int64_t started);

/* What the recording's worker saw after `until` was not stored. */
void journal_lose(struct journal *journal, json_t *recording, int64_t until);

/* Every gap that concerns the recording, as gap_json.h has them. */
json_t *journal_gaps_of(struct journal *journal, json_t *recording);

/* The "node", and its "pages": what names each, with "gaps", "saw_start" and "missed_start". */
json_t *journal_to_json(const struct journal *journal);

/* Drops the pages that have had no news since `moment`, unless `is_kept` says yes to their "id". */
void journal_expire(struct journal *journal, int64_t moment,
                    bool (*is_kept)(void *context, const char *id), void *context);
