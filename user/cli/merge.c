/* covtrace merge: makes one recording of many. */
#include "user/cli/cli.h"
#include "user/cli/inputs.h"
#include "user/store/store.h"

static const char help[] =
    "Usage: covtrace merge -o OUT FILE...\n"
    "Merges recordings of any runs, hosts and builds, in any order.\n"
    "\n"
    "  covtrace merge -o week.db monday.db tuesday.db\n"
    "  covtrace merge -o all.db all.db latest.db      add to a running total\n"
    "\n"
    "Code is hit if any run hit it, and not hit only if every run of its build watched it.\n"
    "Different builds share their lines only in files that have the same content.\n"
    "Counts add up, and tests of one name become one test.\n"
    "\n"
    "  -o, --output PATH   where to write; it is replaced only when the merge is complete\n";

int command_merge(int count, char **arguments, struct error *error)
{
    const char *path = NULL;
    const struct cli_option options[] = {{"output", 'o', cli_text, &path}, {0}};
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    if (!path || first == count)
        return fail(error, ERROR_USAGE, "name the recordings to merge, and the result with -o");

    SCOPED(recording_deinit) struct recording recording = {0};
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    if (inputs_read(&recording, arguments + first, error) || store_write(&recording, path, error) ||
        coverage_init(&coverage, &recording, &(struct coverage_options){0}, error))
        return -1;
    inputs_say_all(coverage_caveats(&coverage));
    return 0;
}
