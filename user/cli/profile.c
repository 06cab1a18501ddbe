/* The profile command: where a running or launched program spends its time. */
#include <poll.h>
#include <stdatomic.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/output.h"
#include "user/cli/cli.h"
#include "user/cli/profile_notes.h"
#include "user/cli/ready_file.h"
#include "user/cli/signals.h"
#include "user/recorder/launch.h"
#include "user/runtimes/staging.h"

#define SHORTEST_INTERVAL (100 * MILLISECOND)

static const char help[] =
    "Usage: covtrace profile [options] -p PID\n"
    "       covtrace profile [options] -- COMMAND [ARGUMENTS...]\n"
    "\n"
    "Shows where a program, its threads and its children spend their time. It needs no frame\n"
    "pointers and no restart, and ends on Ctrl-C, after -d, or when the program does.\n"
    "\n"
    "  sudo covtrace profile -p 1234 -d 10s                  the hottest functions\n"
    "  sudo covtrace profile -p 1234 -d 30s -o flame.html    a flame graph for a browser\n"
    "  sudo covtrace profile -F 999 -o cpu.pb.gz -- ./app    a launch, for go tool pprof\n"
    "  sudo covtrace profile -p 1234 --off-cpu --threads     where each thread waits\n"
    "  sudo covtrace profile -p 1234 --interval 1m -o cpu.pb.gz\n"
    "                                                        a file each minute, until stopped\n"
    "\n"
    "  -p, --pid PID          the process to attach to\n"
    "  -d, --duration TIME    stop after 500ms, 30s, 5m, 2h or 7d\n"
    "  -F, --frequency HZ     samples for each second of CPU time (default 99, at most 10000)\n"
    "  -o, --output FILE      instead of standard output; .html, .pb.gz and .folded set the\n"
    "                         format\n"
    "      --format NAME      top (default), folded, pprof or flamegraph\n"
    "      --interval TIME    write a profile this often, with the time in the file's name\n"
    "      --off-cpu          measure the time that threads spend waiting\n"
    "      --kernel           add the kernel's frames\n"
    "      --threads          keep processes and threads apart\n"
    "      --no-inline        use symbols alone: no inlined functions, files or lines\n"
    "      --debug-dir FOLDER also look here for debug files; repeats\n"
    "      --ready-file PATH  create this file once sampling has begun\n"
    "\n"
    ".NET methods are named as they are, and Mono's if covtrace launches the program.\n"
    "For names in other generated code, run Node with --perf-basic-prof\n"
    "--interpreted-frames-native-stack. Run Java with -XX:+PreserveFramePointer, and\n"
    "`jcmd PID Compiler.perfmap` before the profile ends.\n";

struct profiling {
    struct profiler_options options;
    int64_t duration;
    const char *path, *ready_file;
    const struct profile_format *format;
    struct profile profile;
    struct signals signals;
    int target;               /* readable when it has exited */
    atomic_bool is_abandoned; /* the command could not be started: there is nothing to write */
    bool has_failed, has_advised, is_leaving;
};

/* "cpu.pb.gz" becomes "cpu-20270102T173000.123Z.pb.gz". */
static char *stamp_path(const char *path, int64_t moment)
{
    char stamp[32];
    strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%S",
             gmtime_r(&(time_t){moment / SECOND}, &(struct tm){0}));
    const char *name = basename(path), *extension = strchrnul(name + (*name == '.'), '.');
    return string_format("%.*s-%s.%03dZ%s", (int)(extension - path), path, stamp,
                         (int)(moment % SECOND / MILLISECOND), extension);
}

static int write_profile(const struct profiling *profiling, struct error *error)
{
    const struct profile *profile = &profiling->profile;
    SCOPED_MEMORY char *stamped = profiling->path && profiling->options.interval
                                      ? stamp_path(profiling->path, profile->interval.began)
                                      : NULL;
    SCOPED(output_deinit) struct output output = {0};
    if (output_init(&output, stamped ?: profiling->path, error))
        return -1;
    profiling->format->write(profile, output.stream);
    if (output_commit(&output, error))
        return -1;
    SCOPED_MEMORY char *description = profile_describe(profile);
    if (profiling->path)
        cli_say("wrote %s: %s", output.path, description);
    return 0;
}

static void on_sample(void *context, const struct profiler_sample *sample)
{
    profile_add(&((struct profiling *)context)->profile, sample);
}

static void on_interval(void *context, const struct profiler_interval *interval)
{
    struct profiling *profiling = context;
    struct error error;
    profiling->profile.interval = *interval;
    if (profiling->is_abandoned) {
        profile_clear(&profiling->profile);
        return;
    }
    if (write_profile(profiling, &error)) {
        cli_say("%s", error.message);
        profiling->has_failed = true;
    }
    profile_notes_losses(&profiling->profile);
    if (!take(profiling->has_advised, true))
        profile_notes_advice(&profiling->profile);
    profile_clear(&profiling->profile);
}

/* Finds out now, and not after the whole profile, that the output cannot be written. */
static int check_output(struct profiling *profiling, const char *format, struct error *error)
{
    if (profiling->path && strcmp(profiling->path, "-") == 0)
        profiling->path = NULL;
    if (profile_format_find(&profiling->format, format, profiling->path, error))
        return -1;
    if (!profiling->path && !profiling->format->is_text &&
        (profiling->options.interval || isatty(STDOUT_FILENO)))
        return fail(error, ERROR_USAGE, "the %s format needs a file; add -o FILE", format);
    struct stat status;
    if (profiling->path && stat(profiling->path, &status) == 0 && S_ISFIFO(status.st_mode))
        return 0; /* its reader would take the trial for the output */
    SCOPED(output_deinit) struct output trial = {0};
    return output_init(&trial, profiling->path, error);
}

static int parse(struct profiling *profiling, int count, char **arguments, struct error *error)
{
    struct profiler_options *chosen = &profiling->options;
    struct profile_settings *settings = &profiling->profile.settings;
    const char *format = NULL;
    const struct cli_option options[] = {
        {"pid", 'p', cli_number, &chosen->pid},
        {"duration", 'd', cli_duration, &profiling->duration},
        {"frequency", 'F', cli_number, &chosen->frequency},
        {"output", 'o', cli_text, &profiling->path},
        {"format", 0, cli_text, &format},
        {"interval", 0, cli_duration, &chosen->interval},
        {"off-cpu", 0, NULL, &settings->is_off_cpu},
        {"kernel", 0, NULL, &chosen->kernel_frames},
        {"threads", 0, NULL, &settings->by_thread},
        {"no-inline", 0, NULL, &chosen->symbols_only},
        {"debug-dir", 0, cli_list, &chosen->debug_folders},
        {"ready-file", 0, cli_text, &profiling->ready_file},
        {0},
    };
    int first = cli_parse(count, arguments, options, true, help, error);
    if (first < 0)
        return first;
    if (!chosen->pid == (first == count))
        return fail(error, ERROR_USAGE, "give either -p PID or a command to run");
    if (settings->is_off_cpu && chosen->frequency)
        return fail(error, ERROR_USAGE, "--off-cpu records every wait, and takes no -F");
    if (chosen->interval && chosen->interval < SHORTEST_INTERVAL)
        return fail(error, ERROR_USAGE, "--interval must be 100ms or more");
    chosen->source = settings->is_off_cpu ? PROFILER_WAITS : PROFILER_CPU;
    settings->frequency = chosen->frequency ?: PROFILER_DEFAULT_FREQUENCY;
    return check_output(profiling, format, error) ?: first;
}

/* Each thread of the target takes a descriptor. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

static void stop_profiler(struct profiler **profiler)
{
    profiler_stop(*profiler);
}

/* Any signal ends the sampling, as do -d and the target's exit. False if covtrace is to leave. */
static bool wait_for_end(struct profiling *profiling)
{
    int64_t deadline = profiling->duration ? clock_now() + profiling->duration : NEVER;
    struct pollfd ends[] = {{profiling->signals.descriptor, POLLIN, 0},
                            {profiling->target, POLLIN, 0}};
    while (poll(ends, COUNT_OF(ends), clock_timeout(deadline)) <= 0 && clock_now() < deadline)
        continue;
    int command = profiling->options.command ? profiling->target : -1;
    return !ends[0].revents || !signals_take(&profiling->signals, command);
}

static int sample(struct profiling *profiling, struct launch *launch, struct error *error)
{
    SCOPED(output_deinit) struct output ready = {0};
    SCOPED(stop_profiler) struct profiler *profiler = NULL;
    raise_descriptor_limit();
    if (ready_file_init(&ready, profiling->ready_file, error) ||
        profiler_start(&profiler, &profiling->options, error))
        return -1;
    if (!launch->pid && isatty(STDERR_FILENO))
        cli_say("profiling process %d; press Ctrl-C to stop", profiling->options.pid);
    if (ready_file_create(&ready, error) || (launch->pid && launch_release(launch, error))) {
        profiling->is_abandoned = true;
        return -1;
    }
    profiling->is_leaving = !wait_for_end(profiling);
    return 0;
}

static void profiling_deinit(struct profiling *profiling)
{
    signals_deinit(&profiling->signals);
    guard_close(&profiling->target);
}

int command_profile(int count, char **arguments, struct error *error)
{
    SCOPED(profiling_deinit)
    struct profiling profiling = {
        .options = {.on_sample = on_sample, .on_interval = on_interval, .context = &profiling},
        .signals.descriptor = -1,
        .target = -1};
    int first = parse(&profiling, count, arguments, error);
    SCOPED_ARRAY char *const *debug_folders = profiling.options.debug_folders;
    if (first < 0)
        return first;
    SCOPED(staging_deinit) struct staging staging = {0};
    SCOPED(launch_deinit) struct launch launch = {.gate = -1};
    if (first < count) {
        const struct managed_runtime *host = staging_find_host(arguments[first]);
        if ((host && host->is_profiled_by_agent && staging_init(&staging, host, true, error)) ||
            launch_init(&launch, arguments + first, staging.variables, error))
            return -1;
        profiling.options.pid = launch.pid;
        profiling.options.command = launch.path;
    }
    profiling.target = pidfd_open(profiling.options.pid, 0);
    if (signals_init(&profiling.signals, error) || sample(&profiling, &launch, error))
        return -1;
    if (launch.pid &&
        (profiling.is_leaving || !signals_await_command(&profiling.signals, profiling.target)))
        return signals_status(&profiling.signals);
    return (launch.pid ? launch_wait(&launch) : EXIT_SUCCESS) ?: profiling.has_failed;
}
