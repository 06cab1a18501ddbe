/* The default command: records coverage of a running or launched program. */
#include <string.h>

#include "base/memory.h"
#include "user/cli/session.h"

static const char help[] =
    "Usage: covtrace -p PID [options]\n"
    "       covtrace [options] -- COMMAND [ARGUMENTS...]\n"
    "\n"
    "Tells which functions, lines and branches of an unmodified program run.\n"
    "\n"
    "  sudo covtrace -p 4242                  watch a running program until Ctrl-C\n"
    "  sudo covtrace -p 4242 -d 10m -o a.db   for ten minutes, into a.db\n"
    "  sudo covtrace -- ./server --test       watch a command and its children from the start\n"
    "  sudo covtrace --module app -- ./tests.sh     only the program 'app' that a script runs\n"
    "  sudo covtrace -p 4242 --include '*/src/net/*'    only these sources\n"
    "  covtrace report --format html -o site  read the recording; needs no root\n"
    "\n"
    "Other commands, each with its own --help:\n"
    "  report    tables, HTML, lcov and other formats; dead code; coverage by test\n"
    "  merge     join recordings          diff      what ran in one and not the other\n"
    "  ctl       talk to a live recording doctor    what this machine and a target allow\n"
    "  profile   where the time goes      trace     a live stream of function entries\n"
    "  agent     record Kubernetes pods   collect   fetch a workload from the agents\n"
    "\n"
    "What to record:\n"
    "  -o, --output FILE        the recording (covtrace.db)\n"
    "      --level function|line    by default lines, wherever there is debug information\n"
    "      --branches           also which way each branch went\n"
    "      --counts             also how often each function, line and branch ran\n"
    "      --function GLOB      functions to keep\n"
    "      --test-function GLOB start a span, named after it, at each entry to such a function\n"
    "      --stacks             keep the stack of each function's first hit\n" SESSION_HELP
    "      --detach             go into the background once every probe is armed\n"
    "      --version            print the version, and do nothing else\n";

static int parse_level(const char *text, void *value, struct error *error)
{
    if (strcmp(text, "function") != 0 && strcmp(text, "line") != 0)
        return fail(error, ERROR_USAGE, "'%s' is neither function nor line", text);
    *(enum covtrace_level *)value = *text == 'f' ? COVTRACE_LEVEL_FUNCTION : COVTRACE_LEVEL_LINE;
    return 0;
}

/* A launched command's standard output is its own. */
static void print_summary(struct covtrace *recording, void *context)
{
    const struct session *session = context;
    covtrace_print_summary(recording, session->options.command ? stderr : stdout);
    fflush(stdout);
    cli_say("saved %s", session->options.output);
}

int command_record(int count, char **arguments, struct error *error)
{
    SCOPED(session_deinit)
    struct session session = {
        .options.output = "covtrace.db", .conclude = print_summary, .context = &session};
    bool wants_version = false;
    const struct cli_option options[] = {
        SESSION_OPTIONS(session),
        {"output", 'o', cli_text, &session.options.output},
        {"level", 0, parse_level, &session.options.level},
        {"branches", 0, NULL, &session.options.branches},
        {"counts", 0, NULL, &session.options.counts},
        {"function", 0, cli_list, &session.functions},
        {"test-function", 0, cli_list, &session.test_functions},
        {"detach", 0, NULL, &session.detach},
        {"version", 0, NULL, &wants_version},
        {0},
    };
    int first = cli_parse(count, arguments, options, true, help, error);
    if (first < 0)
        return first;
    if (wants_version) {
        puts("covtrace " COVTRACE_VERSION);
        return EXIT_SUCCESS;
    }
    if (first < count && strcmp(arguments[first - 1], "--") != 0)
        return fail(error, ERROR_USAGE, "unknown command '%s'; to launch it, put -- before it",
                    arguments[first]);
    return session_run(&session, arguments + first, error);
}
