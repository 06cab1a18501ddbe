/* covtrace doctor: what this kernel, these privileges and a target allow, and the remedies. */
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/file.h"
#include "base/text.h"
#include "symbolize/process.h"
#include "uprobes/keeper/features.h"
#include "uprobes/keeper/locks.h"
#include "uprobes/plan_cache.h"
#include "user/cli/cli.h"
#include "user/recorder/recorder.h"
#include "user/runtimes/assembly_file.h"
#include "user/runtimes/runtime.h"

#define RUNTIME_PATIENCE (5 * SECOND)

static const char help[] =
    "Usage: covtrace doctor [-p PID] [--debug-dir FOLDER]\n"
    "\n"
    "Tries what covtrace needs, and gives the remedy for each lack. It changes no process.\n"
    "\n"
    "  sudo covtrace doctor            this kernel and these privileges\n"
    "  sudo covtrace doctor -p 4242    also what that process offers\n"
    "\n"
    "Exits with 1 if a recording would fail.\n"
    "\n"
    "  -p, --pid PID            a process to look at\n"
    "      --debug-dir FOLDER   also look here for its debug files\n";

enum verdict {
    VERDICT_OK,
    VERDICT_LIMITED,
    VERDICT_FAILS,
};

struct doctor {
    enum verdict worst;
    uint32_t features;
    char **debug_folders;
};

__attribute__((format(printf, 3, 4))) static void say(struct doctor *doctor, enum verdict verdict,
                                                      const char *format, ...)
{
    static const char *const labels[] = {"ok", "limited", "FAILS"};
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    SCOPED_MEMORY char *printable = text_printable(line);
    printf("  %-8s %s\n", labels[verdict], printable);
    if (verdict > doctor->worst)
        doctor->worst = verdict;
}

static void check(struct doctor *doctor, bool holds, const char *what, enum verdict otherwise,
                  const char *remedy)
{
    say(doctor, holds ? VERDICT_OK : otherwise, "%s%s%s", what, holds ? "" : ": no; ",
        holds ? "" : remedy);
}

static char *read_setting(const char *path)
{
    SCOPED_DESCRIPTOR int file = open(path, O_RDONLY | O_CLOEXEC);
    return file_read(file, PATH_MAX, NULL);
}

static bool may_ptrace(void)
{
    SCOPED_MEMORY char *scope = read_setting("/proc/sys/kernel/yama/ptrace_scope");
    return features_may_trace_anyone() && !(scope && *scope == '3');
}

static void examine_probes(struct doctor *doctor)
{
    uint32_t features = doctor->features = features_detect();
    check(doctor, features & FEATURE_UPROBE_MULTI, "uprobe_multi links, for plans of any size",
          features & FEATURE_PERF_UPROBES ? VERDICT_LIMITED : VERDICT_FAILS,
          "they need Linux 6.6; perf events stand in for small plans, given CAP_SYS_ADMIN");
    if (features & FEATURE_UPROBE_MULTI) {
        check(doctor, features & FEATURE_PROCESS_FILTER, "links that cover all of one process",
              VERDICT_LIMITED,
              "they need Linux 6.10 or a recent 6.6; until then a large program must be the only "
              "instance of its file");
        check(doctor, features & FEATURE_FILE_LINKS, "a view of every process, for cheap forks",
              VERDICT_LIMITED,
              "each child waits for its own probes; run covtrace in the host's pid namespace");
    }
    check(doctor, features & FEATURE_FORCED_WRITES, "writes to a target's code, to retire probes",
          VERDICT_LIMITED,
          "links are made again instead, so warming up is slower; boot with "
          "proc_mem.force_override=always");
}

static void examine_machine(struct doctor *doctor)
{
    struct utsname system;
    uname(&system);
    printf("Linux %s, user %d\n", system.release, geteuid());
    libbpf_set_print(NULL);
    SCOPED_DESCRIPTOR int buffer = buffer_create_bpf_array(1);
    bool permitted = buffer >= 0 && libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_KPROBE, NULL) > 0;
    check(doctor, permitted, "permission to load BPF programs", VERDICT_FAILS,
          "run covtrace with sudo, or give it CAP_BPF and CAP_PERFMON");
    check(doctor, access("/sys/kernel/btf/vmlinux", R_OK) == 0, "the kernel's type information",
          VERDICT_FAILS, "mount /sys, and use a kernel built with CONFIG_DEBUG_INFO_BTF");
    check(doctor, may_ptrace(), "ptrace, to hold new children and libraries until they are armed",
          VERDICT_LIMITED, "give covtrace CAP_SYS_PTRACE, with kernel.yama.ptrace_scope under 3");
    if (!permitted)
        return;
    check(doctor, libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, BPF_FUNC_task_pt_regs, NULL) > 0,
          "the BPF helpers of Linux 5.15", VERDICT_FAILS, "use a newer kernel");
    examine_probes(doctor);
    SCOPED_DESCRIPTOR int locks = locks_open();
    check(doctor, locks >= 0, RUN_FOLDER ", for covtrace ctl and for cheap forks", VERDICT_LIMITED,
          "make it writable");
}

static void describe_plan(struct doctor *doctor, const char *path, const struct plan *plan,
                          size_t probes)
{
    enum verdict verdict = plan->level == LEVEL_LINE ? VERDICT_OK : VERDICT_LIMITED;
    say(doctor, verdict, "%s: %s, %zu functions, %zu probes", path,
        plan->level == LEVEL_LINE ? "lines" : "no lines", arrlenu(plan->layout.methods), probes);
    array_each(note, plan->notes)
        say(doctor, verdict, "%s", *note);
}

static void examine_plan(struct doctor *doctor, const char *path, struct binary *binary)
{
    struct plan_options options = {LEVEL_LINE, &(struct plan_filter){0}, .deadline = NEVER};
    SCOPED(plan_deinit) struct plan plan = {0};
    struct error error;
    if (plan_init_cached(&plan, binary, &options, &error)) {
        say(doctor, VERDICT_LIMITED, "%s", error.message);
        return;
    }
    size_t probes = 0;
    array_each(probe, plan.probes)
        probes += !(probe->flags & PROBE_SPARE);
    describe_plan(doctor, path, &plan, probes);
    if (!(doctor->features & FEATURE_UPROBE_MULTI) && probes > PERF_PROBE_LIMIT)
        say(doctor, VERDICT_LIMITED,
            "that is more than the %d that this kernel takes; use --level function or --include",
            PERF_PROBE_LIMIT);
}

static void examine_module(struct doctor *doctor, pid_t thread, const struct mapping *mapping,
                           enum verdict if_unreadable)
{
    SCOPED_DESCRIPTOR int file = process_open_mapping(thread, mapping);
    SCOPED_DESCRIPTOR int root = process_open(thread, "root", O_PATH);
    struct binary_options options = {mapping->path, root, doctor->debug_folders, NULL, NULL};
    struct binary *binary;
    struct error error;
    if (file < 0) {
        say(doctor, if_unreadable, "%s cannot be opened; run covtrace as root", mapping->path);
    } else if (binary_open(&binary, file, &options, &error)) {
        say(doctor, if_unreadable, "%s", error.message);
    } else {
        examine_plan(doctor, mapping->path, binary);
        binary_close(binary);
    }
}

static void examine_modules(struct doctor *doctor, pid_t thread, const struct mapping *mappings)
{
    uint64_t previous = 0;
    size_t left_out = 0;
    array_each(mapping, mappings) {
        if (!mapping_holds_file_code(mapping) || take(previous, mapping->inode) == mapping->inode ||
            runtime_owns_file(mapping->path) || runtime_names_assembly(mapping->path))
            continue;
        SCOPED_DESCRIPTOR int file = process_open_mapping(thread, mapping);
        bool is_target = process_is_executable(thread, file);
        if (settings_select(&(struct settings){0}, mapping->path,
                            is_target ? MODULE_TARGET : MODULE_LIBRARY))
            examine_module(doctor, thread, mapping, is_target ? VERDICT_FAILS : VERDICT_LIMITED);
        else
            left_out++;
    }
    if (left_out)
        say(doctor, VERDICT_OK, "system libraries left out: %zu; add them with --module", left_out);
}

/* False for one that is left out by default. */
static bool examine_assembly(struct doctor *doctor, pid_t pid, const struct mapping *mapping)
{
    struct settings settings = {.debug_folders = doctor->debug_folders};
    SCOPED(assembly_file_deinit) struct assembly_file file;
    SCOPED(managed_plan_deinit) struct managed_plan plan = {0};
    struct error error, damage = {0};
    int failed = assembly_file_init(&file, &settings, pid, mapping->path, mapping->start, &error);
    if (!file.is_selected)
        return false;
    if (failed || assembly_file_plan(&file, &settings, &plan, &damage, &error)) {
        say(doctor, VERDICT_LIMITED, "%s", error.message);
        return true;
    }
    describe_plan(doctor, file.path, &plan.common, arrlenu(plan.common.layout.points));
    if (plan.common.level != LEVEL_LINE)
        say(doctor, VERDICT_LIMITED, "%s; put its portable PDB beside it, or give --debug-dir",
            damage.kind ? damage.message : "it has no symbols");
    return true;
}

static void examine_assemblies(struct doctor *doctor, pid_t pid, const struct mapping *mappings)
{
    SCOPED_ARRAY uint64_t *seen = NULL;
    size_t left_out = 0;
    array_each(mapping, mappings) {
        bool is_new = !mapping->offset && runtime_names_assembly(mapping->path);
        array_each(inode, seen)
            is_new &= *inode != mapping->inode;
        if (!is_new)
            continue;
        arrput(seen, mapping->inode);
        left_out += !examine_assembly(doctor, pid, mapping);
    }
    if (left_out)
        say(doctor, VERDICT_OK, "framework assemblies left out: %zu; add them with --module",
            left_out);
    if (left_out == arrlenu(seen))
        say(doctor, VERDICT_LIMITED,
            "no other assembly has a file of its own; those in a single-file program are found by "
            "a recording");
}

/* A program that only hosts a runtime has no native code that is recorded by default. */
static void examine_code(struct doctor *doctor, pid_t pid)
{
    pid_t thread = process_live_thread(pid);
    SCOPED(mappings_free) struct mapping *mappings = process_read_mappings(thread);
    SCOPED_DESCRIPTOR int program = process_open(thread, "exe", O_RDONLY);
    const struct managed_runtime *runtime = runtime_of_mappings(mappings);
    bool is_host = runtime && runtime_of_host(program);
    if (!is_host)
        examine_modules(doctor, thread, mappings);
    if (!runtime)
        return;
    struct error error;
    if (runtime->check(pid, clock_now() + RUNTIME_PATIENCE, &error))
        say(doctor, is_host ? VERDICT_FAILS : VERDICT_LIMITED, "%s", error.message);
    else
        say(doctor, VERDICT_OK, "a %s runtime that can be attached to", runtime->name);
    examine_assemblies(doctor, pid, mappings);
}

static void examine_process(struct doctor *doctor, pid_t pid)
{
    struct process_status status = {0};
    process_read_status(pid, &status);
    SCOPED_MEMORY char *name = text_printable(status.name);
    printf("Process %d %s\n", pid, name);
    struct error error;
    if (process_check(pid, &error)) {
        say(doctor, VERDICT_FAILS, "%s", error.message);
        return;
    }
    SCOPED_DESCRIPTOR int locks = locks_open();
    check(doctor, !lock_is_held_elsewhere(locks, LOCK_RECORDING, locks_process_key(pid)),
          "free of other recordings", VERDICT_FAILS,
          "end the one that runs with covtrace ctl stop");
    SCOPED_MEMORY char *path = string_format("/proc/%d/status", pid);
    SCOPED_MEMORY char *details = read_setting(path);
    check(doctor, !details || strstr(details, "\nTracerPid:\t0\n"), "free of debuggers",
          VERDICT_LIMITED, "libraries and children that come later may be unobserved; detach it");
    examine_code(doctor, pid);
}

int command_doctor(int count, char **arguments, struct error *error)
{
    int pid = 0;
    SCOPED_ARRAY char **debug_folders = NULL;
    const struct cli_option options[] = {
        {"pid", 'p', cli_number, &pid},
        {"debug-dir", 0, cli_list, &debug_folders},
        {0},
    };
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    if (first < count)
        return fail(error, ERROR_USAGE, "unexpected '%s'; name a process with -p",
                    arguments[first]);
    struct doctor doctor = {.debug_folders = debug_folders};
    examine_machine(&doctor);
    if (pid)
        examine_process(&doctor, pid);
    return doctor.worst == VERDICT_FAILS;
}
