/* Answers "track this assembly?": opens the file that was loaded, selects it and plans it. */
#include <errno.h>
#include <fcntl.h>

#include "base/file.h"
#include "base/text.h"
#include "user/runtimes/state.h"

enum {
    HEADERS_SIZE = 4096,
};

/* An assembly on its way in. */
struct arrival {
    struct covtrace *recorder;
    char *path;
    int root;
    uint8_t *content;
    struct assembly assembly;
};

static void arrival_deinit(struct arrival *arrival)
{
    guard_close(&arrival->root);
    free(arrival->path);
    free(arrival->content);
}

/* The mapping leads to the very file, even if it was replaced or is a bundle of several. */
static int open_mapped(struct arrival *arrival, pid_t thread, uint64_t address, off_t *offset)
{
    SCOPED(mappings_free) struct mapping *mappings = process_read_mappings(thread);
    array_each(mapping, mappings) {
        if (address < mapping->start || address >= mapping->end || !mapping->inode)
            continue;
        *offset = (off_t)(mapping->offset + (address - mapping->start));
        /* One in a bundle has only a name, and its PDB lies beside the bundle. */
        if (*arrival->path != '/' && *mapping->path == '/')
            free(take(arrival->path,
                      string_format("%.*s%s", (int)(basename(mapping->path) - mapping->path),
                                    mapping->path, arrival->path)));
        return process_open_mapping(thread, mapping);
    }
    errno = ENOENT;
    return -1;
}

static int read_assembly(struct arrival *arrival, pid_t pid, uint64_t address, struct error *error)
{
    pid_t thread = process_live_thread(pid);
    off_t offset = 0;
    arrival->root = process_open(thread, "root", O_PATH);
    SCOPED_DESCRIPTOR int file = address ? open_mapped(arrival, thread, address, &offset)
                                         : file_open_in_root(arrival->root, arrival->path);
    uint8_t headers[HEADERS_SIZE];
    ssize_t size = file < 0 ? -1 : pread(file, headers, sizeof(headers), offset);
    if (size < 0 && errno == ENOENT)
        return fail(error, ERROR_BAD_INPUT, "%s was loaded from memory, not from a file",
                    arrival->path);
    if (size < 0)
        return fail_errno(error, "cannot read %s", arrival->path);
    uint64_t extent = assembly_extent(reader_make(headers, size));
    if (extent > ASSEMBLY_SIZE_LIMIT)
        return fail(error, ERROR_TOO_LARGE, "%s is larger than %d MiB", arrival->path,
                    ASSEMBLY_SIZE_LIMIT >> 20);
    arrival->content = memory_resize(NULL, extent);
    size = pread(file, arrival->content, extent, offset);
    return assembly_init(&arrival->assembly, reader_make(arrival->content, size < 0 ? 0 : size),
                         arrival->path, error);
}

/* The runtime relies on what the core library's methods compile to. */
static bool is_selected(const struct settings *settings, const char *path)
{
    if (strcmp(basename(path), "System.Private.CoreLib.dll") == 0)
        return false;
    return settings->modules ? settings_select(settings, path, MODULE_LIBRARY)
                             : !runtime_owns_assembly(path);
}

/* Its empty module keeps a merge from calling any of it "not hit". */
static void leave_out(const struct arrival *arrival)
{
    LOCK_RECORDER(arrival->recorder);
    tracking_list_left_out(arrival->recorder, arrival->path);
    if (*arrival->assembly.identity)
        tracking_record_module(arrival->recorder, &(struct plan){0}, arrival->path,
                               arrival->assembly.identity);
}

/* A filter may rightly match nothing in one assembly. */
static void weigh_failure(const struct arrival *arrival, const struct error *error)
{
    struct covtrace *recorder = arrival->recorder;
    LOCK_RECORDER(recorder);
    if (!recorder->refusal.kind)
        recorder->refusal = *error;
    if (error->kind != ERROR_NOTHING_TO_TRACE)
        recorder_note(recorder, "left out: %s", error->message);
    leave_out(arrival);
}

static int find_lines(const struct arrival *arrival, struct managed_lines *lines,
                      struct error *error)
{
    const struct settings *settings = &arrival->recorder->settings;
    bool is_damaged = managed_lines_find(lines, &arrival->assembly, arrival->root,
                                         settings->debug_folders, error);
    if (lines->methods)
        return 0;
    if (settings->given.level == COVTRACE_LEVEL_LINE)
        return is_damaged ? -1
                          : fail(error, ERROR_BAD_INPUT,
                                 "%s has no symbols, so no lines; put its portable PDB beside it, "
                                 "give --debug-dir, or use --level function",
                                 arrival->path);
    if (is_damaged)
        recorder_note(arrival->recorder, "no lines for %s: %s", basename(arrival->path),
                      error->message);
    /* A library that comes without symbols is as a rule someone else's. */
    if (!is_damaged && !settings->modules && !arrival->assembly.is_program)
        return fail(error, ERROR_NOTHING_TO_TRACE, "%s has no symbols; name it with --module",
                    arrival->path);
    return 0;
}

static int check_size(const struct arrival *arrival, const struct managed_plan *plan,
                      struct error *error)
{
    LOCK_RECORDER(arrival->recorder);
    uint32_t limit = arrival->recorder->settings.given.probe_limit;
    if (!limit || arrival->recorder->totals.probes + arrlenu(plan->slots) <= limit)
        return 0;
    return fail(error, ERROR_TOO_LARGE,
                "%s needs %zu probes, and this recording has room for %u in all; narrow it with "
                "--module or --include",
                arrival->path, arrlenu(plan->slots), limit);
}

static struct planned_assembly *plan(const struct arrival *arrival, struct error *error)
{
    struct covtrace *recorder = arrival->recorder;
    const struct settings *settings = &recorder->settings;
    struct managed_plan_options options = {
        settings->given.level == COVTRACE_LEVEL_FUNCTION ? LEVEL_FUNCTION : LEVEL_LINE,
        &settings->filter, settings->test_functions, settings->given.branches,
        settings->given.counts};
    SCOPED(managed_lines_deinit) struct managed_lines lines = {0};
    struct planned_assembly *planned = memory_allocate(1, sizeof(*planned));
    if (find_lines(arrival, &lines, error) ||
        managed_plan_init(&planned->plan, &arrival->assembly, &lines, &options, error) ||
        check_size(arrival, &planned->plan, error)) {
        planned_assembly_free(planned);
        return NULL;
    }
    LOCK_RECORDER(recorder);
    planned->module = tracking_record_module(recorder, &planned->plan.common, arrival->path,
                                             arrival->assembly.identity);
    results_prepare(recorder, planned);
    arrput(recorder->runtimes->assemblies, planned);
    recorder->has_managed_code = recorder->unsaved = true;
    return planned;
}

static struct planned_assembly *find_planned(const struct arrival *arrival)
{
    LOCK_RECORDER(arrival->recorder);
    const struct recorded_module *modules = arrival->recorder->recording.modules;
    array_each(planned, arrival->recorder->runtimes->assemblies)
        if (strcmp(modules[(*planned)->module].identity, arrival->assembly.identity) == 0)
            return *planned;
    return NULL;
}

static void make_unobserved(struct covtrace *recorder, struct planned_assembly *planned)
{
    LOCK_RECORDER(recorder);
    if (planned)
        memset(planned->reasons, POINT_PROCESS_MISSED, arrlenu(planned->plan.slots));
}

/* A build has one fate in all processes, or else one of them would run it unwatched. */
static struct planned_assembly *judge(const struct arrival *arrival, struct error *error)
{
    struct runtimes *runtimes = arrival->recorder->runtimes;
    struct planned_assembly *planned = find_planned(arrival);
    bool was_refused = false;
    array_each(identity, runtimes->refused)
        was_refused |= strcmp(*identity, arrival->assembly.identity) == 0;
    if (!is_selected(&arrival->recorder->settings, arrival->path)) {
        make_unobserved(arrival->recorder, take(planned, NULL));
        leave_out(arrival);
    } else if (!planned && !(planned = plan(arrival, error))) {
        weigh_failure(arrival, error);
    } else if (was_refused) {
        make_unobserved(arrival->recorder, planned);
    }
    if (!planned && !was_refused)
        arrput(runtimes->refused, string_copy(arrival->assembly.identity));
    return planned;
}

struct planned_assembly *assemblies_track(const struct connection *connection, const char *path,
                                          uint64_t address, struct error *error)
{
    struct covtrace *recorder = connection->recorder;
    SCOPED(arrival_deinit) struct arrival arrival = {recorder, string_copy(path), .root = -1};
    if (read_assembly(&arrival, connection->pid, address, error)) {
        if (is_selected(&recorder->settings, path))
            weigh_failure(&arrival, error);
        return NULL;
    }
    error_format(error, ERROR_NOTHING_TO_TRACE, "%s is not selected", path);
    if (!assembly_method_count(&arrival.assembly))
        return NULL;
    pthread_mutex_lock(&recorder->runtimes->planning);
    struct planned_assembly *planned = judge(&arrival, error);
    pthread_mutex_unlock(&recorder->runtimes->planning);
    return planned;
}

void planned_assembly_free(struct planned_assembly *assembly)
{
    managed_plan_deinit(&assembly->plan);
    free(assembly->reasons);
    free(assembly->is_collected);
    free(assembly->is_in_span);
    free(assembly);
}
