/* covtrace agent: records the pods of a node, or the containers beside it. */
#include <limits.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include "base/clock.h"
#include "base/memory.h"
#include "user/agent/agent.h"
#include "user/agent/annotations.h"
#include "user/cli/cli.h"

#define SERVICE_ACCOUNT "/var/run/secrets/kubernetes.io/serviceaccount"
#define LONGEST_PLAN_TIMEOUT (120 * SECOND)

static const char help[] =
    "Usage: covtrace agent --token-file FILE --node NAME [options]\n"
    "       covtrace agent --token-file FILE --workload NAME --container NAME... [options]\n"
    "Records the pods of a Kubernetes node that have the label covtrace/record=true, or as a\n"
    "sidecar the containers of its own pod. covtrace collect fetches the results.\n"
    "\n"
    "      --token-file FILE        the token for all but /healthz, /readyz and /metrics\n"
    "      --address IP             to listen on: every one in a cluster, and else 127.0.0.1\n"
    "      --port NUMBER            (9464)\n"
    "      --data FOLDER            for the recordings (/var/lib/covtrace)\n"
    "      --disk-limit SIZE        for that folder (1Gi)\n"
    "      --retention TIME         delete recordings that have not been live for so long\n"
    "      --memory-limit SIZE      for all the recordings together (768Mi)\n"
    "      --probe-limit NUMBER     for each recording (500000)\n"
    "      --recording-limit NUMBER that are live at one time (16)\n"
    "      --plan-timeout TIME      the longest that a build's first container waits (15s)\n"
    "      --profile-interval TIME  the length of each profile (60s)\n"
    "      --push-url URL           a Pyroscope server to push profiles to\n"
    "      --push-headers FILE      lines such as Authorization: and X-Scope-OrgID: for it\n"
    "\n"
    "On a node:\n"
    "      --node NAME              the node's name in the cluster\n"
    "      --api URL, --api-token-file FILE, --api-ca FILE    by default the service account's\n"
    "\n"
    "As a sidecar:\n"
    "      --container NAME         one to record; repeats\n"
    "      --workload NAME, --namespace NAME, --image NAME    what to file the recording under\n"
    "      --set NAME=VALUE         as the annotation covtrace/NAME; repeats\n";

static int parse_size(const char *text, void *value, struct error *error)
{
    static const struct cli_unit units[] = {{"", 1},           {"k", 1000},     {"M", 1000000},
                                            {"G", 1000000000}, {"Ki", 1 << 10}, {"Mi", 1 << 20},
                                            {"Gi", 1 << 30}};
    if (cli_quantity(text, units, COUNT_OF(units), value))
        return 0;
    return fail(error, ERROR_USAGE, "'%s' is not a size such as 500Mi or 2Gi", text);
}

static int parse_name(const char *text, void *value, struct error *error)
{
    *(const char **)value = text;
    if (annotations_is_name(text))
        return 0;
    return fail(error, ERROR_USAGE, "'%s' is not a name of letters, digits, '.', '_' and '-'",
                text);
}

static int check(const struct agent_options *options, struct error *error)
{
    const struct agent_sidecar *sidecar = &options->sidecar;
    if (!options->token_file)
        return fail(error, ERROR_USAGE, "give --token-file; openssl rand -hex 32 makes a token");
    if (options->port > USHRT_MAX)
        return fail(error, ERROR_USAGE, "--port: there is no port %d", options->port);
    if (options->plan_timeout > LONGEST_PLAN_TIMEOUT || options->plan_timeout < SECOND ||
        options->profile_interval < SECOND)
        return fail(error, ERROR_USAGE,
                    "--plan-timeout takes 1s to 2m, and --profile-interval 1s or more");
    if (sidecar->containers || sidecar->workload || sidecar->annotations)
        return sidecar->containers && sidecar->workload
                   ? 0
                   : fail(error, ERROR_USAGE, "a sidecar needs --workload and --container");
    if (!options->node)
        return fail(error, ERROR_USAGE, "give --node, or for a sidecar --workload and --container");
    return options->api ? 0 : fail(error, ERROR_USAGE, "outside a cluster, give --api");
}

/* The API server as every pod is told of it, or NULL. */
static char *find_cluster(void)
{
    const char *host = getenv("KUBERNETES_SERVICE_HOST");
    if (!host || !*host)
        return NULL;
    return string_format(strchr(host, ':') ? "https://[%s]:%s" : "https://%s:%s", host,
                         getenv("KUBERNETES_SERVICE_PORT") ?: "443");
}

static void options_deinit(struct agent_options *options)
{
    arrfree(options->sidecar.containers);
    arrfree(options->sidecar.annotations);
}

/* In the image the program's file permits three capabilities, for a sidecar that is not root. */
static void use_permitted_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets))
        return;
    for (size_t index = 0; index < COUNT_OF(sets); index++)
        sets[index].effective = sets[index].permitted;
    syscall(SYS_capset, &header, sets);
}

int command_agent(int count, char **arguments, struct error *error)
{
    use_permitted_capabilities();
    if (count == 2 && strcmp(arguments[1], AGENT_WORKER_FLAG) == 0)
        return worker_run(error);
    SCOPED_MEMORY char *cluster = find_cluster();
    SCOPED(options_deinit)
    struct agent_options agent = {.api_token_file = SERVICE_ACCOUNT "/token",
                                  .sidecar = {.namespace = "default", .image = ""},
                                  .address = cluster ? NULL : "127.0.0.1",
                                  .port = AGENT_PORT,
                                  .folder = "/var/lib/covtrace",
                                  .disk_limit = 1 << 30,
                                  .memory_limit = 768 << 20,
                                  .probe_limit = 500000,
                                  .recording_limit = 16,
                                  .plan_timeout = 15 * SECOND,
                                  .profile_interval = 60 * SECOND,
                                  .say = cli_say};
    const struct cli_option options[] = {
        {"token-file", 0, cli_text, &agent.token_file},
        {"address", 0, cli_text, &agent.address},
        {"port", 0, cli_number, &agent.port},
        {"data", 0, cli_text, &agent.folder},
        {"disk-limit", 0, parse_size, &agent.disk_limit},
        {"retention", 0, cli_duration, &agent.retention},
        {"memory-limit", 0, parse_size, &agent.memory_limit},
        {"probe-limit", 0, cli_number, &agent.probe_limit},
        {"recording-limit", 0, cli_number, &agent.recording_limit},
        {"plan-timeout", 0, cli_duration, &agent.plan_timeout},
        {"profile-interval", 0, cli_duration, &agent.profile_interval},
        {"push-url", 0, cli_text, &agent.push_url},
        {"push-headers", 0, cli_text, &agent.push_headers_file},
        {"node", 0, parse_name, &agent.node},
        {"api", 0, cli_text, &agent.api},
        {"api-token-file", 0, cli_text, &agent.api_token_file},
        {"api-ca", 0, cli_text, &agent.api_authority},
        {"container", 0, cli_list, &agent.sidecar.containers},
        {"workload", 0, parse_name, &agent.sidecar.workload},
        {"namespace", 0, parse_name, &agent.sidecar.namespace},
        {"image", 0, cli_text, &agent.sidecar.image},
        {"set", 0, cli_list, &agent.sidecar.annotations},
        {0},
    };
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    if (first < count)
        return fail(error, ERROR_USAGE, "unexpected '%s'", arguments[first]);
    if (!agent.api && cluster) {
        agent.api = cluster;
        agent.api_authority = agent.api_authority ?: SERVICE_ACCOUNT "/ca.crt";
    }
    if (check(&agent, error))
        return -1;
    struct utsname system;
    uname(&system);
    agent.node = agent.node ?: annotations_is_name(system.nodename) ? system.nodename : "unknown";
    return agent_run(&agent, error);
}
