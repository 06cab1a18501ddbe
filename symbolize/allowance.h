/*
 * How much may be made of a binary. Its tables refer to shared lists and strings, so a small file
 * can stand for terabytes. A parser that follows such a reference pays for what it finds there, and
 * stops when the allowance is spent. Any thread may call these.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Starts zeroed. */
struct allowance {
    _Atomic uint64_t granted, spent;
    const char *_Atomic excess; /* the first limit that was passed, as a clause; or NULL */
};

/* Adds what a file of this size, with its sections inflated, is good for. */
void allowance_grant(struct allowance *allowance, uint64_t file_size);

/* False once any limit has been passed. */
bool allowance_spend(struct allowance *allowance, uint64_t bytes);

/* Pays for `text` and returns it, or returns "". */
const char *allowance_spend_text(struct allowance *allowance, const char *text);

/* Another limit has been passed. `excess` is a literal. */
void allowance_refuse(struct allowance *allowance, const char *excess);
