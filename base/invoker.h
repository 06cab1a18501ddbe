/* The user who asked: under sudo the one who typed the command, otherwise the real user. */
#pragma once

#include <sys/types.h>

struct invoker {
    uid_t user;
    gid_t group;
};

struct invoker invoker_get(void);

/* Drops all privileges for good, in a child that is about to exec. Fails with errno. */
int invoker_become(void);

/* Opens a regular file for reading with the invoker's rights alone. Fails with errno. */
int invoker_open(const char *path);
