/* A recording as the command line runs it: its options, signals, progress, control and end. */
#pragma once

#include "include/covtrace.h"
#include "user/cli/cli.h"

struct session {
    struct covtrace_options options;
    /* What the command line gave; the lists are stb_ds arrays. */
    char **modules, **includes, **excludes, **functions, **test_functions, **traced_functions;
    char **debug_folders;
    int64_t duration, timeout;
    const char *ready_file;
    bool detach;
    /* Set by the command. */
    const struct covtrace_callbacks *consumer;          /* may be NULL */
    void (*conclude)(struct covtrace *, void *context); /* after a recording that succeeded */
    void *context;
};

int session_parse_avoid(const char *text, void *value, struct error *error);

/* The rows of a cli_option table that every recording command has. */
#define SESSION_OPTIONS(session)                                                                   \
    {"pid", 'p', cli_number, &(session).options.pid},                                              \
        {"duration", 'd', cli_duration, &(session).duration},                                      \
        {"module", 0, cli_list, &(session).modules},                                               \
        {"include", 0, cli_list, &(session).includes},                                             \
        {"exclude", 0, cli_list, &(session).excludes},                                             \
        {"debug-dir", 0, cli_list, &(session).debug_folders},                                      \
        {"no-follow", 0, NULL, &(session).options.no_follow},                                      \
        {"stacks", 0, NULL, &(session).options.stacks},                                            \
        {"ready-file", 0, cli_text, &(session).ready_file},                                        \
        {"probe-limit", 0, cli_number, &(session).options.probe_limit},                            \
        {"timeout", 0, cli_duration, &(session).timeout},                                          \
    {                                                                                              \
        "avoid", 0, session_parse_avoid, &(session).options.avoid                                  \
    }

/* Their help, but for --stacks, whose meaning depends on the command. */
#define SESSION_HELP                                                                               \
    "\n"                                                                                           \
    "What to watch (a GLOB's * also matches /, and options that take one repeat):\n"               \
    "  -p, --pid PID            attach to this process and its children\n"                         \
    "      --module GLOB        programs and libraries, by path or file name; by default the\n"    \
    "                           program, and those outside the system's folders\n"                 \
    "      --include GLOB       source paths to keep; by default all but the toolchain's\n"        \
    "      --exclude GLOB       source paths to leave out\n"                                       \
    "      --no-follow          leave child processes out\n"                                       \
    "      --debug-dir FOLDER   also look here for debug files; repeats\n"                         \
    "\n"                                                                                           \
    "When and how:\n"                                                                              \
    "  -d, --duration TIME      stop after 500ms, 30s, 5m, 2h or 7d\n"                             \
    "      --ready-file PATH    create it once every probe is armed\n"                             \
    "      --timeout TIME       for the whole attach (60s)\n"                                      \
    "      --probe-limit NUMBER room for probes; by default what is mapped at the start needs,\n"  \
    "                           and half a million more at least\n"                                \
    "      --avoid FEATURE      do without file-links, uprobe-multi, pid-filter or "               \
    "forced-writes\n"

/* `command` ends with NULL, and is empty for an attach. Returns the exit status, or -1. */
int session_run(struct session *session, char **command, struct error *error);

void session_deinit(struct session *session);
