/*
 * The agent's folder of recordings. ID.db is an ordinary recording and ID.json describes it. With
 * them lies the journal. Each is replaced whole, so a full disk or a crash leaves the earlier one.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* Makes the folder, keeps other agents out while `claim` is open, and clears up after a crash. */
int archive_claim(int *claim, const char *folder, struct error *error);

/* Opens ID.db. Fails with errno, and with ENOENT for what is not an id. */
int archive_open(const char *folder, const char *id);

/* Moves an unreadable ID.db out of the way, and returns its new path. */
char *archive_set_aside(const char *folder, const char *id);

/* Stores the content of `file`, unless that would make the folder larger than `limit`. */
int archive_store(const char *folder, json_t *description, int file, int64_t limit,
                  struct error *error);

/* NULL if there is none, or it is damaged. It is small, and outside the limit. */
json_t *archive_read_journal(const char *folder);
int archive_store_journal(const char *folder, json_t *journal, struct error *error);

/* An array of the descriptions. */
json_t *archive_list(const char *folder);

int64_t archive_size(const char *folder);

/* Deletes the recordings that are not live and were last written over `age` ago. */
void archive_expire(const char *folder, int64_t age, bool (*is_live)(void *context, const char *id),
                    void *context);
