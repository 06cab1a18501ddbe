/* covtrace collect: one recording of a workload, from all the agents of a cluster. */
#include <string.h>

#include "base/clock.h"
#include "user/agent/annotations.h"
#include "user/agent/collect/fleet.h"
#include "user/cli/cli.h"
#include "user/cli/inputs.h"
#include "user/reports/summary.h"
#include "user/store/store.h"

static const char help[] =
    "Usage: covtrace collect WORKLOAD [options]\n"
    "Fetches what the agents of a Kubernetes cluster have recorded of a workload, through "
    "kubectl,\n"
    "and merges it into one recording.\n"
    "\n"
    "  covtrace collect shop -n prod -o week.db\n"
    "  covtrace collect shop --image '*:v42'      one build only\n"
    "\n"
    "  -n, --namespace NAME        the workload's; by default kubectl's\n"
    "  -o, --output FILE           the recording (covtrace.db)\n"
    "      --container GLOB        only these containers\n"
    "      --image GLOB            only these images\n"
    "      --partial               do without agents that do not answer and pods that are not\n"
    "                              recorded; all that is not hit is then unobserved\n"
    "      --context NAME          kubectl's\n"
    "      --agent-namespace NAME  where the DaemonSet is (covtrace)\n"
    "      --token-file FILE       by default the token is read from each agent's secret\n"
    "      --timeout TIME          for each request (60s)\n";

static int check(const struct harvest *harvest, const struct fleet_query *query, bool is_partial,
                 struct error *error)
{
    if (!harvest->agent_count)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "there is no agent in the namespace %s, and no pod with the label "
                    "covtrace/sidecar=%s; install the chart, or give --agent-namespace",
                    query->agent_namespace, query->workload);
    if (harvest->absences && !is_partial)
        return fail(error, ERROR_SYSTEM,
                    "nothing was saved, as the result would be incomplete; try again, or give "
                    "--partial to keep the rest");
    if (harvest->recording_count)
        return 0;
    array_each(workload, harvest->workloads)
        cli_say("the agents know the workload %s", *workload);
    return fail(error, ERROR_NOTHING_TO_TRACE,
                "no agent has a recording of %s that matches; check its name and namespace, and "
                "that its pods have the label covtrace/record=true",
                query->workload);
}

int command_collect(int count, char **arguments, struct error *error)
{
    const char *path = "covtrace.db";
    bool is_partial = false;
    struct fleet_query query = {.kubectl.timeout = 60 * SECOND, .agent_namespace = "covtrace"};
    const struct cli_option options[] = {
        {"namespace", 'n', cli_text, &query.namespace},
        {"output", 'o', cli_text, &path},
        {"container", 0, cli_text, &query.container},
        {"image", 0, cli_text, &query.image},
        {"partial", 0, NULL, &is_partial},
        {"context", 0, cli_text, &query.kubectl.context},
        {"agent-namespace", 0, cli_text, &query.agent_namespace},
        {"token-file", 0, cli_text, &query.token_file},
        {"timeout", 0, cli_duration, &query.kubectl.timeout},
        {0},
    };
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    /* kubectl's users write deployment/shop. */
    if (first + 1 != count || !annotations_is_name(query.workload = basename(arguments[first])))
        return fail(error, ERROR_USAGE, "name one workload, such as a Deployment");

    SCOPED(harvest_deinit) struct harvest harvest = {0};
    if (fleet_collect(&harvest, &query, error))
        return -1;
    inputs_say_all(take(harvest.remarks, NULL));
    array_each(absence, harvest.absences)
        cli_say("%s", *absence);
    if (check(&harvest, &query, is_partial, error))
        return -1;
    SCOPED(recording_deinit) struct recording recording = harvest_finish(&harvest);
    if (store_write(&recording, path, error))
        return -1;
    summary_print(strcmp(path, "-") == 0 ? stderr : stdout, &recording);
    fflush(stdout);
    array_each(source, harvest.sources)
        cli_say("merged %s", *source);
    cli_say("saved %s; recordings: %zu, agents: %zu", path, harvest.recording_count,
            harvest.agent_count);
    return 0;
}
