/* What the commands share: their table, option parsing, and how they speak to the user. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

/* Each returns the exit status, or -1 with `error` set. `arguments[0]` is the command's name. */
int command_record(int count, char **arguments, struct error *error);
int command_profile(int count, char **arguments, struct error *error);
int command_trace(int count, char **arguments, struct error *error);
int command_ctl(int count, char **arguments, struct error *error);
int command_doctor(int count, char **arguments, struct error *error);
int command_report(int count, char **arguments, struct error *error);
int command_merge(int count, char **arguments, struct error *error);
int command_diff(int count, char **arguments, struct error *error);
int command_agent(int count, char **arguments, struct error *error);
int command_collect(int count, char **arguments, struct error *error);

/* One row of a command's options. `value` points at a variable of the type that `parse` fills. */
struct cli_option {
    const char *name;
    char letter;
    int (*parse)(const char *text, void *value, struct error *error); /* NULL for a bool flag */
    void *value;
};

int cli_text(const char *text, void *value, struct error *error);     /* const char * */
int cli_list(const char *text, void *value, struct error *error);     /* stb_ds array of char * */
int cli_number(const char *text, void *value, struct error *error);   /* int, above 0 */
int cli_duration(const char *text, void *value, struct error *error); /* int64_t nanoseconds */

struct cli_unit {
    const char *suffix;
    int64_t size;
};

/* Reads a number and one of the suffixes. False unless that comes to at least 1, and under 1e18. */
bool cli_quantity(const char *text, const struct cli_unit *units, size_t count, int64_t *value);

enum {
    CLI_HELP_SHOWN = -2,
};

/*
 * Parses the options, which end with a zeroed row, and returns the index of the first operand.
 * With `takes_command`, the first operand ends the options. Answers --help by printing `help` and
 * returning CLI_HELP_SHOWN, which a command passes on like -1.
 */
int cli_parse(int count, char **arguments, const struct cli_option *options, bool takes_command,
              const char *help, struct error *error);

/* Prints "covtrace: MESSAGE" on standard error, with control characters made harmless. */
void cli_say(const char *format, ...) __attribute__((format(printf, 1, 2)));
