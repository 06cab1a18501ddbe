/* Writes text on a thread of its own, so that a reader who stalls holds nobody else up. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

struct backlog;

/* NULL if there is no thread to be had. Once a write fails, the process gets a SIGPIPE. */
struct backlog *backlog_open(FILE *stream);

/* False if too much is waiting already, in which case the text is not written. */
bool backlog_add(struct backlog *backlog, const char *text, size_t size);

/* Writes the rest, and frees the backlog. Returns the errno of a failed write, or 0. Takes NULL. */
int backlog_close(struct backlog *backlog);
