/* The profile command: where a running or launched program spends its time. */
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/output.h"
#include "user/cli/cli.h"
#include "user/profiler/formats/profile_formats.h"
#include "user/recorder/launch.h"
#include "user/runtimes/staging.h"

#define SHORTEST_INTERVAL (100 * MILLISECOND)

static const char help[] =
    "Usage: covtrace profile [OPTIONS] -p PID\n"
    "       covtrace profile [OPTIONS] -- COMMAND [ARGUMENTS...]\n"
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
    "  -d, --duration TIME    stop after 500ms, 30s, 5m, ...\n"
    "  -F, --frequency HZ     samples for each second of CPU time (default 99, at most 10000)\n"
    "  -o, --output FILE      instead of standard output; .html, .pb.gz and .folded set the "
    "format\n"
    "      --format NAME      top (default), folded, pprof or flamegraph\n"
    "      --interval TIME    write a profile this often, with the time in the file's name\n"
    "      --off-cpu          measure the time that threads spend waiting\n"
    "      --kernel           add the kernel's frames\n"
    "      --threads          keep processes and threads apart\n"
    "      --no-inline        use symbols alone: no inlined functions, files or lines\n"
    "      --debug-dir DIR    look for separate debug information here too; repeats\n"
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
    int signals, target;      /* readable on a signal, and when the target has exited */
    atomic_bool is_abandoned; /* the command could not be started: there is nothing to write */
    bool has_failed, has_advised;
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

static void tell_losses(const struct profile *profile)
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

static void advise(const struct profile *profile)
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
    tell_losses(&profiling->profile);
    if (!take(profiling->has_advised, true))
        advise(&profiling->profile);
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

static int announce(const struct profiling *profiling, struct error *error)
{
    if (!profiling->options.command && isatty(STDERR_FILENO))
        cli_say("profiling process %d; press Ctrl-C to stop", profiling->options.pid);
    SCOPED(output_deinit) struct output ready = {0};
    return profiling->ready_file && (output_init(&ready, profiling->ready_file, error) ||
                                     output_commit(&ready, error))
               ? -1
               : 0;
}

static void stop_profiler(struct profiler **profiler)
{
    profiler_stop(*profiler);
}

/* Under nohup a hang-up stays ignored. */
static int open_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGQUIT, SIGPIPE, SIGHUP};
    sigset_t set;
    sigemptyset(&set);
    for (size_t index = 0; index < COUNT_OF(numbers); index++) {
        struct sigaction action;
        sigaction(numbers[index], NULL, &action);
        if (numbers[index] != SIGHUP || action.sa_handler != SIG_IGN)
            sigaddset(&set, numbers[index]);
    }
    sigprocmask(SIG_BLOCK, &set, NULL);
    return signalfd(-1, &set, SFD_CLOEXEC);
}

/*
 * Waits for a signal, the deadline or the target's exit; true for the exit. A launched command has
 * had the terminal's Ctrl-C already, and is given a signal that only covtrace got.
 */
static bool wait_for_end(const struct profiling *profiling, int64_t deadline)
{
    struct pollfd ends[] = {{profiling->signals, POLLIN, 0}, {profiling->target, POLLIN, 0}};
    while (poll(ends, COUNT_OF(ends), clock_timeout(deadline)) <= 0 && clock_now() < deadline)
        continue;
    struct signalfd_siginfo info;
    if (ends[0].revents && read(profiling->signals, &info, sizeof(info)) == sizeof(info) &&
        profiling->options.command && info.ssi_code != SI_KERNEL && info.ssi_signo != SIGPIPE)
        pidfd_send_signal(profiling->target, (int)info.ssi_signo, NULL, 0);
    return ends[1].revents;
}

static int sample(struct profiling *profiling, struct launch *launch, struct error *error)
{
    SCOPED(stop_profiler) struct profiler *profiler = NULL;
    raise_descriptor_limit();
    /* One left by an earlier run would say too soon that sampling has begun. */
    struct stat status;
    if (profiling->ready_file && !lstat(profiling->ready_file, &status) && S_ISREG(status.st_mode))
        unlink(profiling->ready_file);
    if (profiler_start(&profiler, &profiling->options, error))
        return -1;
    if (announce(profiling, error) || (launch->pid && launch_release(launch, error))) {
        profiling->is_abandoned = true;
        return -1;
    }
    wait_for_end(profiling, profiling->duration ? clock_now() + profiling->duration : NEVER);
    return 0;
}

int command_profile(int count, char **arguments, struct error *error)
{
    struct profiling profiling = {
        .options = {.on_sample = on_sample, .on_interval = on_interval, .context = &profiling}};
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
    SCOPED_DESCRIPTOR int signals = profiling.signals = open_signals();
    SCOPED_DESCRIPTOR int target = profiling.target = pidfd_open(profiling.options.pid, 0);
    if (sample(&profiling, &launch, error))
        return -1;
    while (launch.pid && target >= 0 && !wait_for_end(&profiling, NEVER))
        continue;
    return (launch.pid ? launch_wait(&launch) : EXIT_SUCCESS) ?: profiling.has_failed;
}
