/* Picks the command, and turns its failure into one message and an exit status. */
#include <string.h>

#include "base/memory.h"
#include "user/cli/cli.h"

enum {
    EXIT_USAGE = 2,
};

struct command {
    const char *name;
    int (*run)(int count, char **arguments, struct error *error);
};

/* The first row is the default. */
static const struct command commands[] = {
    {"record", command_record},   {"report", command_report}, {"merge", command_merge},
    {"diff", command_diff},       {"ctl", command_ctl},       {"profile", command_profile},
    {"trace", command_trace},     {"doctor", command_doctor}, {"agent", command_agent},
    {"collect", command_collect},
};

int main(int count, char **arguments)
{
    const struct command *command = commands;
    bool named = false;
    for (size_t index = 0; count > 1 && index < COUNT_OF(commands); index++) {
        if (strcmp(arguments[1], commands[index].name) == 0) {
            command = &commands[index];
            named = true;
        }
    }

    struct error error = {0};
    int status = command->run(count - named, arguments + named, &error);
    if (status == CLI_HELP_SHOWN)
        return EXIT_SUCCESS;
    if (status >= 0)
        return status;
    if (error.kind != ERROR_USAGE) {
        cli_say("%s", error.message);
        return EXIT_FAILURE;
    }
    cli_say("%s; see covtrace %s%s--help", error.message, named ? command->name : "",
            named ? " " : "");
    return EXIT_USAGE;
}
