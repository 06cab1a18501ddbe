/* The default command: records coverage of a running or launched program. */
#include "user/cli/cli.h"

int command_record(int count, char **arguments, struct error *error)
{
    const struct cli_option options[] = {{0}};
    int first = cli_parse(count, arguments, options, true, "", error);
    return first < 0 ? first : fail(error, ERROR_USAGE, "recording is not built yet");
}
