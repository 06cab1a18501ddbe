/* The signals that end a command, and what they mean while a launched program runs. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct signals {
    int descriptor; /* readable when one has come; start it at -1 */
    int last;       /* the last that was passed on or obeyed, or 0 */
};

/* Blocks them, in threads that start later too. A closed pipe then also shows as a failed write. */
int signals_init(struct signals *signals, struct error *error);

/*
 * Takes one, and tells whether covtrace is to stop. `command` is the pidfd of a launched program
 * that is running, or -1. Such a program decides what a signal means: the terminal has sent it
 * Ctrl-C already, and a signal that only covtrace got is passed on, the first time.
 */
bool signals_take(struct signals *signals, int command);

/* Takes signals until the launched program exits. False if one said to stop before that. */
bool signals_await_command(struct signals *signals, int command);

/* The exit status for leaving on the last signal, as a shell would give it. */
int signals_status(const struct signals *signals);

void signals_deinit(struct signals *signals);
