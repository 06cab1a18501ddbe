/* Answers "track this module?": selects it, plans it, and records it. */
#include <fcntl.h>
#include <libdeflate.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/search.h"
#include "uprobes/plan_cache.h"
#include "user/recorder/recorder.h"
#include "user/runtimes/runtimes.h"

enum {
    NAMES_SHOWN = 4,
};

static bool is_cancelled(void *recorder)
{
    return ((struct covtrace *)recorder)->cancelled;
}

static void binary_release(struct binary **binary)
{
    if (*binary)
        binary_close(*binary);
}

uint32_t tracking_record_module(struct covtrace *recorder, struct plan *plan, const char *path,
                                const char *identity)
{
    array_each(module, recorder->recording.modules)
        if (strcmp(module->identity, identity) == 0 && module->level == plan->level &&
            arrlenu(module->layout.points) == arrlenu(plan->layout.points))
            return module - recorder->recording.modules;

    array_each(note, plan->notes)
        recorder_note(recorder, "%s", *note);
    recorder->totals.modules += plan->layout.points != NULL;
    recorder->totals.methods += arrlenu(plan->layout.methods);
    arrput(recorder->methods_hit, memory_allocate(arrlenu(plan->layout.methods), sizeof(bool)));
    struct recorded_module module = {
        .path = string_copy(path),
        .identity = string_copy(identity),
        .level = plan->level,
        .layout = take(plan->layout, (struct layout){0}),
        .states = take(plan->states, NULL),
    };
    arrput(recorder->recording.modules, module);
    return arrlenu(recorder->recording.modules) - 1;
}

static void watch(struct covtrace *recorder, struct watched *watched, struct plan *plan,
                  const char *path, const char *identity)
{
    LOCK_RECORDER(recorder);
    sites_assign(recorder, watched, plan);
    watched->module = tracking_record_module(recorder, plan, path, identity);
    arrput(recorder->watched, take(*watched, (struct watched){.stub_blocks = -1}));
    recorder->unsaved = true;
}

static int make_plan(struct covtrace *recorder, struct plan *plan, struct binary *binary,
                     const struct offer *offer, struct error *error)
{
    const struct settings *settings = &recorder->settings;
    enum covtrace_level level = settings->given.level;
    if (level == COVTRACE_LEVEL_LINE && !binary_has_lines(binary))
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "%s has no debug information, so no lines; build it with -g, install its debug "
                    "package, give --debug-dir, or use --level function",
                    offer->path);
    struct plan_filter filter = settings->filter;
    if (level == COVTRACE_LEVEL_NONE)
        filter.functions = settings->traced_functions;
    struct plan_options options = {
        level == COVTRACE_LEVEL_BEST || level == COVTRACE_LEVEL_LINE ? LEVEL_LINE : LEVEL_FUNCTION,
        &filter,
        offer->deadline,
        is_cancelled,
        recorder,
        settings->given.branches,
        settings->given.counts,
    };
    return plan_init_cached(plan, binary, &options, error);
}

static void watched_deinit(struct watched *watched)
{
    arrfree(watched->sites);
    arrfree(watched->targets);
    tallies_deinit(watched);
}

/* A build id is only a claim, and sites in other code would break it: so the bytes count too. */
static uint64_t fingerprint_of(const struct binary *binary, const struct site *sites)
{
    struct reader content = elf_content(binary_elf(binary));
    size_t length = arrlast(sites).offset - sites->offset + 1;
    struct reader rest = reader_from(content, sites->offset);
    const uint8_t *code = reader_bytes(&rest, length);
    return (uint64_t)reader_left(&content) << 32 | (code ? libdeflate_crc32(0, code, length) : 0);
}

/* Each container shows a build as another file. Returns the index in `watched`, or -1. */
static int find_build(const struct covtrace *recorder, struct binary *binary)
{
    array_each(watched, recorder->watched)
        if (!strcmp(recorder->recording.modules[watched->module].identity,
                    binary_identity(binary)) &&
            watched->fingerprint == fingerprint_of(binary, watched->sites))
            return (int)(watched - recorder->watched);
    return -1;
}

static int plan_and_watch(struct covtrace *recorder, const struct offer *offer,
                          struct binary *binary, const struct stat *status, struct error *error)
{
    SCOPED(plan_deinit) struct plan plan = {0};
    if (make_plan(recorder, &plan, binary, offer, error))
        return -1;
    SCOPED(watched_deinit)
    struct watched watched = {.status = *status, .stub_blocks = -1};
    sites_list(&watched, &recorder->settings, binary, &plan);
    if (!watched.sites)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "the functions that match in %s are all inlined, so they have no entry; name "
                    "their callers",
                    offer->path);
    if (sites_check_room(recorder, &watched, &plan, offer->path, error))
        return -1;
    if (recorder->settings.given.pooled)
        watched.fingerprint = fingerprint_of(binary, watched.sites);
    watch(recorder, &watched, &plan, offer->path, binary_identity(binary));
    return (int)arrlen(recorder->watched) - 1;
}

/* A pool plans each build once, so that no later replica waits for the same plan or failure. */
static int open_and_watch(struct covtrace *recorder, const struct offer *offer,
                          const struct stat *status, struct error *error)
{
    struct binary_options options = {offer->path, offer->root, recorder->settings.debug_folders,
                                     is_cancelled, recorder};
    SCOPED(binary_release) struct binary *binary = NULL;
    if (binary_open(&binary, offer->file, &options, error))
        return -1;
    if (!recorder->settings.given.pooled)
        return plan_and_watch(recorder, offer, binary, status, error);
    array_each(identity, recorder->refused)
        if (strcmp(*identity, binary_identity(binary)) == 0)
            return fail(error, ERROR_NOTHING_TO_TRACE, "%s was refused before", offer->path);
    int index = find_build(recorder, binary);
    if (index < 0)
        index = plan_and_watch(recorder, offer, binary, status, error);
    if (index < 0)
        arrput(recorder->refused, string_copy(binary_identity(binary)));
    return index;
}

/* The build ran unwatched. Its empty module keeps a merge from calling any of it "not hit". */
static void record_unwatched(struct covtrace *recorder, const struct offer *offer)
{
    struct binary_options options = {.path = offer->path, .root = offer->root};
    SCOPED(binary_release) struct binary *binary = NULL;
    if (!recorder->writer || binary_open(&binary, offer->file, &options, &(struct error){0}))
        return;
    const char *identity = binary_identity(binary);
    LOCK_RECORDER(recorder);
    tracking_record_module(recorder, &(struct plan){0}, offer->path, identity);
}

void tracking_list_left_out(struct covtrace *recorder, const char *path)
{
    LOCK_RECORDER(recorder);
    array_each(name, recorder->left_out)
        if (strcmp(*name, basename(path)) == 0)
            return;
    arrput(recorder->left_out, string_copy(basename(path)));
}

/*
 * A filter may rightly match nothing in one module. Any other failure ends an attach if it is the
 * target's own or a matter of limits; later on it is noted, and the rest is recorded.
 */
static void weigh_failure(struct covtrace *recorder, const struct offer *offer,
                          const struct error *error)
{
    LOCK_RECORDER(recorder);
    if (!recorder->refusal.kind ||
        (recorder->refusal.kind == ERROR_NOTHING_TO_TRACE && error->kind != ERROR_NOTHING_TO_TRACE))
        recorder->refusal = *error;
    if (error->kind == ERROR_NOTHING_TO_TRACE &&
        recorder->settings.given.level != COVTRACE_LEVEL_LINE)
        return;
    bool fatal = offer->role == MODULE_TARGET
                     ? error->kind != ERROR_NOTHING_TO_TRACE
                     : error->kind == ERROR_TOO_LARGE || error->kind == ERROR_TIMED_OUT;
    if (fatal && !recorder->armed && !recorder->failure.kind)
        recorder->failure = *error;
    else if (!recorder->cancelled)
        recorder_note(recorder, "left out: %s", error->message);
}

int tracking_add(struct covtrace *recorder, const struct offer *offer, struct error *error)
{
    if (runtimes_is_assembly(offer))
        return fail(error, ERROR_NOTHING_TO_TRACE, "%s is managed code", offer->path);
    if (runtimes_own(recorder, offer) ||
        !settings_select(&recorder->settings, offer->path, offer->role)) {
        record_unwatched(recorder, offer);
        tracking_list_left_out(recorder, offer->path);
        return fail(error, ERROR_NOTHING_TO_TRACE, "%s is not selected", offer->path);
    }
    struct stat status;
    if (fstat(offer->file, &status))
        return fail_errno(error, "cannot read %s", offer->path);
    array_each(watched, recorder->watched)
        if (!watched->claimed && file_is_unchanged(offer->file, &watched->status))
            return (int)(watched - recorder->watched);
    int index = open_and_watch(recorder, offer, &status, error);
    if (index < 0) {
        weigh_failure(recorder, offer, error);
        record_unwatched(recorder, offer);
    }
    return index;
}

static bool has_filters(const struct settings *settings)
{
    return settings->filter.includes || settings->filter.excludes || settings->filter.functions ||
           settings->traced_functions;
}

/* What is wrong with the command's own file is found before the command runs. */
int tracking_plan_command(struct covtrace *recorder, struct error *error)
{
    SCOPED_MEMORY char *path = realpath(recorder->launch.path, NULL);
    SCOPED_DESCRIPTOR int file = path ? file_open_regular(AT_FDCWD, path, 0) : -1;
    SCOPED_DESCRIPTOR int root = open("/", O_PATH | O_CLOEXEC);
    if (file < 0)
        return fail(error, ERROR_BAD_INPUT, "cannot read %s: %m; give the path of a program",
                    recorder->launch.path);
    struct offer offer = {path, file, root, MODULE_TARGET, recorder->deadline};
    if (runtimes_own(recorder, &offer) ||
        !settings_select(&recorder->settings, path, MODULE_TARGET))
        return 0;
    if (tracking_add(recorder, &offer, error) >= 0)
        return 0;
    /* The code that the filters name may be in a library or a child. */
    return error->kind == ERROR_NOTHING_TO_TRACE && has_filters(&recorder->settings) ? 0 : -1;
}

int tracking_confirm(struct covtrace *recorder, struct error *error)
{
    LOCK_RECORDER(recorder);
    if (recorder->failure.kind || (!recorder_has_modules(recorder) && recorder->refusal.kind)) {
        *error = recorder->failure.kind ? recorder->failure : recorder->refusal;
        return -1;
    }
    if (recorder_has_modules(recorder))
        return 0;
    if (!recorder->settings.modules)
        return fail(error, ERROR_NOTHING_TO_TRACE,
                    "cannot open the program of process %d; run covtrace as root", recorder->pid);
    return fail(error, ERROR_NOTHING_TO_TRACE,
                "--module %s matches no program or library of process %d; give a path or a file "
                "name, such as %s",
                recorder->settings.modules[0], recorder->pid,
                recorder->left_out ? recorder->left_out[0] : "'libexample.so*'");
}

void tracking_note_left_out(struct covtrace *recorder)
{
    size_t count = arrlenu(recorder->left_out);
    if (!count)
        return;
    SCOPED_MEMORY char *names = string_copy(recorder->left_out[0]);
    for (size_t index = 1; index < count && index < NAMES_SHOWN; index++)
        free(take(names, string_format("%s, %s", names, recorder->left_out[index])));
    if (count > NAMES_SHOWN)
        free(take(names, string_format("%s and %zu more", names, count - NAMES_SHOWN)));
    recorder_note(recorder, "modules left out: %s; choose modules with --module", names);
}

struct watched *tracking_find_slot(const struct covtrace *recorder, uint32_t slot)
{
    size_t next = array_lower_bound(recorder->watched, first_slot, slot + 1);
    return slot < recorder->slots_used ? &recorder->watched[next - 1] : NULL;
}

void tracking_deinit(struct covtrace *recorder)
{
    array_each(watched, recorder->watched)
        watched_deinit(watched);
    arrfree(recorder->watched);
    array_each(methods, recorder->methods_hit)
        free(*methods);
    arrfree(recorder->methods_hit);
    strings_free(recorder->refused);
    strings_free(recorder->left_out);
}
