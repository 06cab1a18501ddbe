/* .NET: has CoreCLR load the agent, at its start or through its diagnostics socket. */
#include <poll.h>
#include <sys/param.h>
#include <sys/pidfd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/memory.h"
#include "maps/managed.h"
#include "user/runtimes/dotnet/diagnostics.h"
#include "user/runtimes/dotnet/guid.h"
#include "user/runtimes/dotnet/utf16.h"
#include "user/runtimes/staging.h"

#define LIBRARY_NAME "libcovtrace-coreclr.so"
#define PROFILER_PRESENT 0x8013136aU
#define NOT_SUPPORTED 0x80131515U
#define NOT_INITIALIZED 0x80131371U
#define NOT_YET_AVAILABLE 0x8013135bU

enum {
    RETRY_MILLISECONDS = 20,
    OLDEST_VERSION = 8,
    PROCESS_INFO_HEAD_SIZE = 24,
    PROCESS_INFO_VERSION_INDEX = 4,
};

EMBED_AGENT(coreclr_agent, "coreclr.so");

static const struct {
    uint32_t result;
    enum error_kind kind;
    const char *cause;
} refusals[] = {
    {PROFILER_PRESENT, ERROR_ALREADY_TRACED,
     "another profiler is present, and .NET takes only one; start the process without it"},
    {0x8007007e, ERROR_NOT_PERMITTED,
     "it could not load the library from its temporary folder; see that its security policy "
     "allows that"},
    {NOT_INITIALIZED, ERROR_TIMED_OUT, "its runtime has not finished starting; try again"},
    {NOT_YET_AVAILABLE, ERROR_TIMED_OUT, "its runtime has not finished starting; try again"},
    {NOT_SUPPORTED, ERROR_NOT_PERMITTED,
     "its profiler diagnostics are disabled; start it without DOTNET_EnableDiagnostics_Profiler=0"},
    {0x800705b4, ERROR_TIMED_OUT, "a garbage collection did not end in time; raise --timeout"},
    {AGENT_CANNOT_REWRITE, ERROR_NOT_PERMITTED,
     "its runtime does not let code be rewritten after an attach; start it without "
     "DOTNET_ProfAPI_RejitOnAttach=0, or with covtrace -- COMMAND"},
    {AGENT_VERSION_MISMATCH, ERROR_INCOMPATIBLE_VERSION,
     "the agent that it loaded is of another version; use parts of one release"},
};

static bool is_set(const char *name, const char *value)
{
    return strcmp(getenv(name) ?: "", value) == 0;
}

static int prepare_launch(const char *folder, bool is_profile, char ***variables,
                          struct error *error)
{
    (void)is_profile;
    if (is_set("DOTNET_EnableDiagnostics", "0") || is_set("COMPlus_EnableDiagnostics", "0") ||
        is_set("DOTNET_EnableDiagnostics_Profiler", "0"))
        return fail(error, ERROR_NOT_PERMITTED,
                    "the environment has .NET's diagnostics disabled; unset "
                    "DOTNET_EnableDiagnostics and DOTNET_EnableDiagnostics_Profiler");
    if (is_set("CORECLR_ENABLE_PROFILING", "1"))
        return fail(error, ERROR_ALREADY_TRACED,
                    "the environment names another profiler, and .NET takes only one; unset "
                    "CORECLR_ENABLE_PROFILING");
    arrput(*variables, string_copy("CORECLR_ENABLE_PROFILING=1"));
    arrput(*variables, string_copy("CORECLR_PROFILER=" AGENT_CLASS_TEXT));
    /* This form of the variable wins over the plain one. */
    arrput(*variables, string_format("CORECLR_PROFILER_PATH_64=%s/" LIBRARY_NAME, folder));
    return 0;
}

/* Runtimes before 6.0 do not know the command. */
static int check_version(const struct diagnostics *client, int64_t deadline, struct error *error)
{
    SCOPED_MEMORY struct diagnostics_reply *reply = memory_allocate(1, sizeof(*reply));
    SCOPED_DESCRIPTOR int connection =
        diagnostics_call(client, DIAGNOSTICS_PROCESS_INFO, NULL, reply, deadline, error);
    if (connection < 0)
        return -1;
    struct reader info =
        reader_from(reader_make(reply->payload, reply->size), PROCESS_INFO_HEAD_SIZE);
    char version[32] = "5 or older";
    for (int index = 0; index <= PROCESS_INFO_VERSION_INDEX && !reply->failure; index++) {
        struct reader text = reader_slice(&info, 2 * (uint64_t)reader_u32(&info));
        utf16_read(&text, version, sizeof(version));
    }
    if (!reply->failure && info.failed)
        return fail(error, ERROR_BAD_INPUT, "process %d did not tell its version of .NET",
                    client->pid);
    if (strtol(version, NULL, 10) >= OLDEST_VERSION)
        return 0;
    version[strspn(version, "0123456789. orlde")] = '\0';
    return fail(
        error, ERROR_INCOMPATIBLE_VERSION,
        "process %d runs .NET %s, which is too old to attach to; covtrace needs %d or later",
        client->pid, version, OLDEST_VERSION);
}

static int explain(pid_t pid, uint32_t result, struct error *error)
{
    for (size_t index = 0; index < COUNT_OF(refusals); index++)
        if (refusals[index].result == result)
            return fail(error, refusals[index].kind, "process %d refuses covtrace's agent: %s", pid,
                        refusals[index].cause);
    return fail(error, ERROR_SYSTEM, "process %d refused covtrace's agent with HRESULT 0x%08x", pid,
                result);
}

/* Some runtimes take an agent despite these settings, and then rewrite only some methods. */
static int check_settings(const struct diagnostics *client, struct error *error)
{
    if (diagnostics_is_off(client, "EnableDiagnostics_Profiler"))
        return explain(client->pid, NOT_SUPPORTED, error);
    return diagnostics_is_off(client, "ProfAPI_RejitOnAttach")
               ? explain(client->pid, AGENT_CANNOT_REWRITE, error)
               : 0;
}

static bool is_ascii(const char *text)
{
    while (*text > 0)
        text++;
    return !*text;
}

/* All that comes before the request to attach. With no `library`, it writes nothing. */
static int prepare_attach(const struct diagnostics *client, struct placement *library,
                          int64_t deadline, struct error *error)
{
    return check_settings(client, error) || check_version(client, deadline, error) ||
                   placement_init(library, client->root,
                                  is_ascii(client->folder) ? client->folder : NULL,
                                  &dotnet_runtime.library, error)
               ? -1
               : 0;
}

static int load_agent(pid_t pid, int64_t deadline, struct error *error)
{
    SCOPED(diagnostics_deinit) struct diagnostics client;
    SCOPED(placement_deinit) struct placement library = {0};
    if (diagnostics_init(&client, pid, error) || prepare_attach(&client, &library, deadline, error))
        return -1;
    SCOPED_MEMORY struct diagnostics_reply *reply = memory_allocate(1, sizeof(*reply));
    SCOPED_ARRAY uint8_t *payload = NULL;
    payload_put(&payload, clock_timeout(deadline), 4);
    payload_put_bytes(&payload, &AGENT_CLASS, sizeof(struct guid));
    payload_put_text(&payload, library.path);
    payload_put(&payload, sizeof(uint32_t), 4);
    payload_put(&payload, MANAGED_VERSION, sizeof(uint32_t));
    for (;; poll(NULL, 0, RETRY_MILLISECONDS)) {
        SCOPED_DESCRIPTOR int connection =
            diagnostics_call(&client, DIAGNOSTICS_ATTACH_PROFILER, payload, reply, deadline, error);
        if (connection < 0)
            return -1;
        bool is_starting = reply->failure == NOT_INITIALIZED || reply->failure == NOT_YET_AVAILABLE;
        if (!is_starting || clock_now() >= MIN(deadline - SECOND, client.patient_until + SECOND))
            return reply->failure ? explain(pid, reply->failure, error) : 0;
    }
}

/* Whether an agent is resident, and if so its version and the number of its door. */
static bool find_door(pid_t pid, unsigned *version, int *number)
{
    SCOPED(mappings_free)
    struct mapping *mappings = process_read_mappings(process_live_thread(pid));
    array_each(mapping, mappings)
        if (sscanf(mapping->path, "/memfd:" MANAGED_DOOR_FORMAT, version, number) == 2)
            return true;
    return false;
}

static int check_resident(pid_t pid, unsigned version, struct error *error)
{
    if (version == MANAGED_VERSION)
        return 0;
    return fail(error, ERROR_INCOMPATIBLE_VERSION,
                "process %d holds an agent of version %u, which .NET cannot unload, and this "
                "covtrace speaks version %d; restart the process",
                pid, version, MANAGED_VERSION);
}

/* The runtime tells of a profiler only by refusing the next, so this goes by the mapped files. */
static bool has_other_profiler(const struct diagnostics *client)
{
    const char *path = diagnostics_variable(client, "CORECLR_", "PROFILER_PATH_64");
    const char *name =
        basename(*path ? path : diagnostics_variable(client, "CORECLR_", "PROFILER_PATH"));
    SCOPED(mappings_free)
    struct mapping *mappings = process_read_mappings(process_live_thread(client->pid));
    array_each(mapping, mappings)
        if (*name && strcmp(basename(mapping->path), name) == 0)
            return strcmp(name, LIBRARY_NAME) != 0;
    return false;
}

static int check(pid_t pid, int64_t deadline, struct error *error)
{
    unsigned version;
    if (find_door(pid, &version, &(int){0}))
        return check_resident(pid, version, error);
    SCOPED(diagnostics_deinit) struct diagnostics client;
    if (diagnostics_init(&client, pid, error))
        return -1;
    return has_other_profiler(&client) ? explain(pid, PROFILER_PRESENT, error)
                                       : prepare_attach(&client, NULL, deadline, error);
}

static int attach(pid_t pid, int socket, int64_t deadline, struct error *error)
{
    unsigned version;
    int number;
    SCOPED_DESCRIPTOR int process = pidfd_open(pid, 0);
    if (!find_door(pid, &version, &number)) {
        if (load_agent(pid, deadline, error))
            return -1;
        if (!find_door(pid, &version, &number))
            return fail(error, ERROR_SYSTEM,
                        "the agent in process %d could not start; see whether the process has run "
                        "out of descriptors",
                        pid);
    }
    if (check_resident(pid, version, error))
        return -1;
    SCOPED_DESCRIPTOR int door = pidfd_getfd(process, number, 0);
    if (door < 0 || channel_send(door, "", 1, &(struct descriptors){1, {socket}}, deadline))
        return fail_errno(error, "cannot reach the agent in process %d", pid);
    return 0;
}

const struct managed_runtime dotnet_runtime = {
    .name = ".NET",
    .library = {LIBRARY_NAME, coreclr_agent, coreclr_agent_end},
    .host_signs = (const char *const[]){"hostfxr_main_startupinfo", "DotNetRuntimeInfo", NULL},
    .mapped_signs = (const char *const[]){"libcoreclr.so", "/memfd:doublemapper", NULL},
    .own_files =
        (const char *const[]){"libcoreclr*.so", "libclr*.so", "libhostfxr.so", "libhostpolicy.so",
                              "libSystem.*.so", "covtrace-agent-*", NULL},
    .frameworks = (const char *const[]){"*/shared/Microsoft.*", "*/sdk/[1-9]*.*.[0-9][0-9][0-9]*/*",
                                        "System.*.dll", "Microsoft.*.dll", "FSharp.Core.dll", NULL},
    .prepare_launch = prepare_launch,
    .check = check,
    .attach = attach,
};
