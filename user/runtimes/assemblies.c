/* Answers "track this assembly?", and gives each build one fate in all processes. */
#include "user/runtimes/assembly_file.h"
#include "user/runtimes/state.h"

/* Its empty module keeps a merge from calling any of it "not hit". */
static void leave_out(struct covtrace *recorder, const struct assembly_file *file)
{
    LOCK_RECORDER(recorder);
    tracking_list_left_out(recorder, file->path);
    if (*file->assembly.identity)
        tracking_record_module(recorder, &(struct plan){0}, file->path, file->assembly.identity);
}

/* A filter may rightly match nothing in one assembly. */
static void weigh_failure(struct covtrace *recorder, const struct assembly_file *file,
                          const struct error *error)
{
    LOCK_RECORDER(recorder);
    if (!recorder->refusal.kind)
        recorder->refusal = *error;
    if (error->kind != ERROR_NOTHING_TO_TRACE)
        recorder_note(recorder, "left out: %s", error->message);
    leave_out(recorder, file);
}

static int check_size(struct covtrace *recorder, const struct assembly_file *file,
                      const struct managed_plan *plan, struct error *error)
{
    LOCK_RECORDER(recorder);
    uint32_t limit = recorder->settings.given.probe_limit;
    if (!limit || recorder->totals.probes + arrlenu(plan->slots) <= limit)
        return 0;
    return fail(error, ERROR_TOO_LARGE,
                "%s needs %zu probes, and this recording has room for %u in all; narrow it with "
                "--module or --include",
                file->path, arrlenu(plan->slots), limit);
}

static struct planned_assembly *plan(struct covtrace *recorder, const struct assembly_file *file,
                                     struct error *error)
{
    struct planned_assembly *planned = memory_allocate(1, sizeof(*planned));
    struct error damage = {0};
    if (assembly_file_plan(file, &recorder->settings, &planned->plan, &damage, error) ||
        check_size(recorder, file, &planned->plan, error)) {
        planned_assembly_free(planned);
        return NULL;
    }
    if (damage.kind)
        recorder_note(recorder, "no lines for %s: %s", basename(file->path), damage.message);
    LOCK_RECORDER(recorder);
    planned->module = tracking_record_module(recorder, &planned->plan.common, file->path,
                                             file->assembly.identity);
    results_prepare(recorder, planned);
    arrput(recorder->runtimes->assemblies, planned);
    recorder->has_managed_code = recorder->unsaved = true;
    return planned;
}

static struct planned_assembly *find_planned(struct covtrace *recorder,
                                             const struct assembly_file *file)
{
    LOCK_RECORDER(recorder);
    const struct recorded_module *modules = recorder->recording.modules;
    array_each(planned, recorder->runtimes->assemblies)
        if (strcmp(modules[(*planned)->module].identity, file->assembly.identity) == 0)
            return *planned;
    return NULL;
}

static void make_unobserved(struct covtrace *recorder, struct planned_assembly *planned)
{
    LOCK_RECORDER(recorder);
    if (planned)
        memset(planned->reasons, POINT_PROCESS_MISSED, arrlenu(planned->plan.slots));
}

static char *name_of(const char *path)
{
    const char *name = basename(path);
    size_t extension = runtime_names_assembly(name) ? strlen(".dll") : 0;
    return string_format("%.*s", (int)(strlen(name) - extension), name);
}

static bool is_listed(char *const *texts, const char *wanted)
{
    array_each(text, texts)
        if (strcmp(*text, wanted) == 0)
            return true;
    return false;
}

/* One that cannot be read, as when it is loaded from memory, may be any build of its name. */
static void doubt_namesakes(struct covtrace *recorder, const struct assembly_file *file)
{
    SCOPED_MEMORY char *name = name_of(file->path);
    if (is_listed(recorder->runtimes->unread, name))
        return;
    LOCK_RECORDER(recorder);
    array_each(planned, recorder->runtimes->assemblies) {
        SCOPED_MEMORY char *other = name_of(recorder->recording.modules[(*planned)->module].path);
        if (strcmp(name, other) == 0)
            make_unobserved(recorder, *planned);
    }
    arrput(recorder->runtimes->unread, take(name, NULL));
}

/* A build has one fate in all processes, or else one of them would run it unwatched. */
static struct planned_assembly *judge(struct covtrace *recorder, const struct assembly_file *file,
                                      struct error *error)
{
    struct runtimes *runtimes = recorder->runtimes;
    struct planned_assembly *planned = find_planned(recorder, file);
    SCOPED_MEMORY char *name = name_of(file->path);
    bool was_refused = is_listed(runtimes->refused, file->assembly.identity);
    if (!file->is_selected) {
        make_unobserved(recorder, take(planned, NULL));
        leave_out(recorder, file);
    } else if (!planned && !(planned = plan(recorder, file, error))) {
        weigh_failure(recorder, file, error);
    } else if (was_refused || is_listed(runtimes->unread, name)) {
        make_unobserved(recorder, planned);
    }
    if (!planned && !was_refused)
        arrput(runtimes->refused, string_copy(file->assembly.identity));
    return planned;
}

struct planned_assembly *assemblies_track(const struct connection *connection, const char *path,
                                          uint64_t address, struct error *error)
{
    struct covtrace *recorder = connection->recorder;
    SCOPED(assembly_file_deinit) struct assembly_file file;
    bool is_read =
        assembly_file_init(&file, &recorder->settings, connection->pid, path, address, error) == 0;
    if (!is_read && file.is_selected)
        weigh_failure(recorder, &file, error);
    struct planned_assembly *planned = NULL;
    pthread_mutex_lock(&recorder->runtimes->planning);
    if (!is_read)
        doubt_namesakes(recorder, &file);
    else if (assembly_method_count(&file.assembly))
        planned = judge(recorder, &file, error);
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
