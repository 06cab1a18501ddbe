/*
 * A worker's account of its recording: what was stored before it began, plus what it has seen
 * since. Every save is made from those two, so nothing counts twice. One thread at a time may call.
 */
#pragma once

#include <jansson.h>

#include "base/error.h"
#include "include/covtrace.h"
#include "user/store/gaps.h"

/* The output to give libcovtrace. The ledger makes standard output a file in memory. */
#define LEDGER_OUTPUT "-"

struct ledger {
    json_t *orders;
    int earlier;      /* the stored recording as it was at the start, or -1 */
    json_t *totals;   /* the "lines", "functions" and "branches" of the last sum, each by state */
    struct gap *gaps; /* that the agent has told of */
};

/* `news` is set, and is to be freed, if a stored recording cannot be resumed. */
int ledger_init(struct ledger *ledger, json_t *orders, char **news, struct error *error);
void ledger_deinit(struct ledger *ledger);

/* Takes them as gap_json.h has them. False if it knew all, or they have only grown. */
bool ledger_add_gaps(struct ledger *ledger, json_t *gaps);

/* These return a file in memory that holds the whole recording, as of now or of its end. */
int ledger_sum(struct ledger *ledger, struct covtrace *recording, struct error *error);
int ledger_stop(struct ledger *ledger, struct covtrace *recording, struct error *error);

int ledger_store(const struct ledger *ledger, int sum, struct error *error);
