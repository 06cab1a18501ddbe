/* A recording's options, and which modules they select. */
#include <string.h>

#include "base/text.h"
#include "user/recorder/recorder.h"

enum {
    DEFAULT_ENTRY_LIMIT = 1000,
    DEFAULT_TIMEOUT_MS = 60000,
};

/* Each also under /usr. A tree takes in all below it; a folder does so only for programs. */
static const char *const system_folders[] = {
    "/bin/", "/sbin/", "/lib/", "/lib64/", "/lib32/", "/libexec/",
};
static const char *const system_trees[] = {
    "/lib/x86_64-linux-gnu/", "/lib/gcc/", "/lib/llvm-", "/lib64/gconv/", "/lib/gconv/",
};

static char **copy_list(const char *const *list)
{
    char **copy = NULL;
    for (; list && *list; list++)
        arrput(copy, string_copy(*list));
    return copy;
}

int settings_init(struct settings *settings, const struct covtrace_options *options,
                  struct error *error)
{
    *settings = (struct settings){0};
    if (options->size != sizeof(*options))
        return fail(error, ERROR_INCOMPATIBLE_VERSION,
                    "the options' size is %zu, and this libcovtrace knows %zu; set it to "
                    "sizeof(struct covtrace_options), with this release's header",
                    options->size, sizeof(*options));
    if (options->pooled && (options->pid || options->command))
        return fail(error, ERROR_USAGE, "a pooled recording takes no process id and no command");
    if (!options->pooled && (options->pid > 0) == (options->command && options->command[0]))
        return fail(error, ERROR_USAGE, "give either a process id or a command");
    if (options->branches && options->level != COVTRACE_LEVEL_BEST &&
        options->level != COVTRACE_LEVEL_LINE)
        return fail(error, ERROR_USAGE, "--branches needs lines; leave out --level function");

    *settings = (struct settings){
        .given = *options,
        .command = copy_list(options->command),
        .modules = copy_list(options->modules),
        .test_functions = copy_list(options->test_functions),
        .traced_functions = copy_list(options->traced_functions),
        .debug_folders = copy_list(options->debug_folders),
        .filter = {copy_list(options->includes), copy_list(options->excludes),
                   copy_list(options->functions)},
    };
    if (settings->command)
        arrput(settings->command, NULL);
    if (!settings->traced_functions)
        settings->given.entry_limit = 0;
    else if (!options->entry_limit)
        settings->given.entry_limit = DEFAULT_ENTRY_LIMIT;
    if (!options->timeout_ms)
        settings->given.timeout_ms = DEFAULT_TIMEOUT_MS;
    return 0;
}

void settings_deinit(struct settings *settings)
{
    strings_free(settings->command);
    strings_free(settings->modules);
    strings_free(settings->test_functions);
    strings_free(settings->traced_functions);
    strings_free(settings->debug_folders);
    strings_free(settings->filter.includes);
    strings_free(settings->filter.excludes);
    strings_free(settings->filter.functions);
}

/* A package's own folder, such as /usr/lib/postgresql, holds the program's code, not the system's.
 */
static bool is_systems(const char *path, enum module_role role)
{
    if (text_starts_with(path, "/usr/"))
        path += strlen("/usr");
    for (size_t index = 0; index < COUNT_OF(system_folders); index++)
        if (text_starts_with(path, system_folders[index]) &&
            (role == MODULE_PROGRAM || !strchr(path + strlen(system_folders[index]), '/')))
            return true;
    for (size_t index = 0; index < COUNT_OF(system_trees); index++)
        if (text_starts_with(path, system_trees[index]))
            return true;
    return false;
}

bool settings_select(const struct settings *settings, const char *path, enum module_role role)
{
    if (settings->modules)
        return text_matches_any(settings->modules, path) ||
               text_matches_any(settings->modules, basename(path));
    return role == MODULE_TARGET || !is_systems(path, role);
}
