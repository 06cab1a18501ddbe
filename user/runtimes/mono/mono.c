/* Mono, which takes a profiler module only when it starts. */
#include "base/memory.h"
#include "maps/managed.h"
#include "user/runtimes/staging.h"

EMBED_AGENT(mono_agent, "mono.so");

static int prepare_launch(const char *folder, bool is_profile, char ***variables,
                          struct error *error)
{
    (void)error;
    arrput(*variables, staging_extend("MONO_ENV_OPTIONS", " ", "--profile=covtrace"));
    arrput(*variables, staging_extend("LD_LIBRARY_PATH", ":", folder));
    if (is_profile) {
        arrput(*variables, staging_extend("MONO_DEBUG", ",", "disable_omit_fp"));
        arrput(*variables, string_copy(MANAGED_NAMES_VARIABLE "=1"));
    }
    return 0;
}

static int check(pid_t pid, int64_t deadline, struct error *error)
{
    (void)deadline;
    return fail(error, ERROR_NOTHING_TO_TRACE,
                "process %d runs Mono, which can count managed code only from its start; launch it "
                "with covtrace -- mono PROGRAM.exe",
                pid);
}

static int attach(pid_t pid, int socket, int64_t deadline, struct error *error)
{
    (void)socket;
    return check(pid, deadline, error);
}

const struct managed_runtime mono_runtime = {
    .name = "Mono",
    .library = {"libmono-profiler-covtrace.so", mono_agent, mono_agent_end},
    .host_signs = (const char *const[]){"mono_profiler_enable_coverage", NULL},
    .mapped_signs =
        (const char *const[]){"mono-sgen", "mono-boehm", "*/bin/mono", "libmonosgen-2.0.so*", NULL},
    .own_files = (const char *const[]){"libmono*.so*", "*.dll.so", "*.exe.so", NULL},
    .frameworks = (const char *const[]){"*/lib/mono/*", "mscorlib.dll", NULL},
    .is_profiled_by_agent = true,
    .prepare_launch = prepare_launch,
    .check = check,
    .attach = attach,
};
