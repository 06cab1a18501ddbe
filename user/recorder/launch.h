/* Starts a command as the invoking user, paused before its exec until the tracer is ready. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct launch {
    pid_t pid;  /* 0 once reaped */
    int gate;   /* a socket to the waiting child; -1 once released */
    char *path; /* the file that the child executes, found through PATH */
};

/* The file that a command's name stands for, or NULL. */
char *launch_find_command(const char *name);

/*
 * `variables` is an stb_ds array of NAME=VALUE to add to the command's environment. If covtrace
 * ends before launch_release(), the child exits without running the command.
 */
int launch_init(struct launch *launch, char *const *arguments, char *const *variables,
                struct error *error);

/* Lets the child exec, and reports a failed exec. */
int launch_release(struct launch *launch, struct error *error);

/* Waits for the command's end. Returns its status as a shell would: 128 + N for signal N. */
int launch_wait(struct launch *launch);

/* Reaps a child that was never released. A released command runs on. */
void launch_deinit(struct launch *launch);
