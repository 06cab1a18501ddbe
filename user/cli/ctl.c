/* covtrace ctl: one call to a live recording. */
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/output.h"
#include "user/cli/cli.h"
#include "user/control/control.h"

static const char help[] =
    "Usage: covtrace ctl [-p PID] status|snapshot|reset|mark NAME|stop\n"
    "\n"
    "Talks to a recording while it runs.\n"
    "\n"
    "  sudo covtrace -p 4242 --detach          start one in the background\n"
    "  covtrace ctl -p 4242 mark login         credit what runs from now on to 'login'\n"
    "  covtrace ctl -p 4242 status             totals so far\n"
    "  covtrace ctl -p 4242 snapshot           bring its file up to date, and print the summary\n"
    "  covtrace ctl -p 4242 snapshot -o a.db   save a copy\n"
    "  covtrace ctl -p 4242 reset              forget every hit and span so far\n"
    "  covtrace ctl -p 4242 stop               end it, and print the summary\n"
    "\n"
    "When mark or reset returns, every probe is armed again.\n"
    "\n"
    "  -p, --pid PID        the recorded process; not needed if there is only one\n"
    "  -o, --output FILE    where the snapshot, status or summary goes\n"
    "      --timeout TIME   for the whole call (30s)\n";

static const struct verb {
    const char *name;
    enum control_verb verb;
} verbs[] = {
    {"status", CONTROL_STATUS}, {"snapshot", CONTROL_SNAPSHOT}, {"reset", CONTROL_RESET},
    {"mark", CONTROL_MARK},     {"stop", CONTROL_STOP},
};

static int parse_verb(int count, char **operands, struct error *error)
{
    for (size_t index = 0; count && index < COUNT_OF(verbs); index++) {
        if (strcmp(operands[0], verbs[index].name) != 0)
            continue;
        if (verbs[index].verb == CONTROL_MARK && count != 2)
            return fail(error, ERROR_USAGE, "mark takes one name; quote a name that has spaces");
        if (verbs[index].verb != CONTROL_MARK && count != 1)
            return fail(error, ERROR_USAGE, "%s takes no operand", operands[0]);
        return verbs[index].verb;
    }
    return fail(error, ERROR_USAGE, "give one of status, snapshot, reset, mark NAME or stop");
}

static int find_only_recording(struct error *error)
{
    SCOPED_ARRAY pid_t *pids = control_list();
    if (arrlenu(pids) == 1)
        return pids[0];
    if (!pids)
        return fail(error, ERROR_NO_PROCESS,
                    "no recording of yours is running; start one with covtrace -p PID --detach");
    return fail(error, ERROR_USAGE, "%zu recordings are running; choose one, such as -p %d",
                arrlenu(pids), pids[0]);
}

int command_ctl(int count, char **arguments, struct error *error)
{
    int pid = 0;
    const char *path = NULL;
    int64_t timeout = 30 * SECOND;
    const struct cli_option options[] = {
        {"pid", 'p', cli_number, &pid},
        {"output", 'o', cli_text, &path},
        {"timeout", 0, cli_duration, &timeout},
        {0},
    };
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    int verb = parse_verb(count - first, arguments + first, error);
    if (verb < 0 || (!pid && (pid = find_only_recording(error)) < 0))
        return -1;

    SCOPED(output_deinit) struct output output = {0};
    SCOPED_DESCRIPTOR int result = -1;
    if (output_init(&output, path, error) ||
        control_call(pid, verb == CONTROL_SNAPSHOT && path ? CONTROL_FETCH : verb,
                     verb == CONTROL_MARK ? arguments[first + 1] : "", clock_now() + timeout,
                     &result, error))
        return -1;
    if (result < 0)
        return 0;
    size_t size;
    SCOPED_MEMORY char *content = file_read(result, SSIZE_MAX, &size);
    if (!content)
        return fail_errno(error, "cannot read the reply of process %d's recording", pid);
    fwrite(content, 1, size, output.stream);
    return output_commit(&output, error);
}
