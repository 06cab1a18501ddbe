/* What the user is told about a profile. */
#include "user/cli/profile_notes.h"

#include <inttypes.h>

#include "base/memory.h"
#include "user/cli/cli.h"

void profile_notes_losses(const struct profile *profile)
{
    for (enum stack_end end = STACK_WHOLE + 1; end < STACK_END_COUNT; end++)
        if (profile->ends[end])
            cli_say("%" PRIu64 " of %" PRIu64 " stacks are cut: %s", profile->ends[end],
                    profile->total.count, profiler_explain_end(end));
    if (profile->interval.dropped)
        cli_say("%" PRIu64 " records were dropped because covtrace could not keep up",
                profile->interval.dropped);
}

/* The hottest location without a name, if such code holds a twentieth of the time or more. */
static const struct profiler_location *find_nameless(const struct profile *profile,
                                                     enum profiler_code code)
{
    const struct profiler_location *found = NULL;
    int64_t weight = 0, heaviest = 0;
    array_each(stack, profile->stacks) {
        const struct profiler_location *innermost = stack->locations ? *stack->locations : NULL;
        if (innermost && innermost->code == code && !innermost->is_named &&
            (code != PROFILER_CODE_NATIVE || *innermost->module == '/')) {
            if (stack->total.weight > heaviest) {
                found = innermost;
                heaviest = stack->total.weight;
            }
            weight += stack->total.weight;
        }
    }
    return weight >= profile->total.weight / 20 ? found : NULL;
}

void profile_notes_advice(const struct profile *profile)
{
    const struct profiler_location *native = find_nameless(profile, PROFILER_CODE_NATIVE);
    if (native)
        cli_say("functions in %s have no names; install its debug symbols, or give --debug-dir",
                native->module);
    if (find_nameless(profile, PROFILER_CODE_GENERATED))
        cli_say("generated code has no names without a perf map; see covtrace profile --help");
    if (find_nameless(profile, PROFILER_CODE_KERNEL))
        cli_say("kernel frames have no names: /proc/kallsyms needs CAP_SYSLOG");
    if (!profile->total.count && !profile->settings.is_off_cpu)
        cli_say("the target used too little CPU time for a sample; try -F 999, or --off-cpu");
}
