/* The names of the methods in a running .NET process, by address. For one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct live_names;

/* Never NULL: a process that refuses just has no names. */
struct live_names *live_names_open(pid_t pid);
void live_names_close(struct live_names *names);

/* A copy, or NULL. */
char *live_names_find(struct live_names *names, uint64_t address);

/* Learns of the precompiled methods that have begun to run since. It costs the process some work.
 */
void live_names_renew(struct live_names *names, bool goes_on);
