/* The debuginfod client, loaded on demand: it brings libcurl, which would slow every start. */
#include "symbolize/debuginfod.h"

#include <dlfcn.h>
#include <elfutils/debuginfod.h>
#include <stdlib.h>

#define FUNCTION(library, name) ((__typeof__(&(name)))dlsym(library, #name))

/* Stays loaded: libcurl's libraries leave handlers behind that would outlive their code. */
static void *load_library(void)
{
    return dlopen("libdebuginfod.so.1", RTLD_LAZY | RTLD_NODELETE);
}

static int poll_cancelled(debuginfod_client *client, long done, long total)
{
    (void)done, (void)total;
    void *library = load_library();
    const struct binary_options *options = FUNCTION(library, debuginfod_get_user_data)(client);
    dlclose(library);
    return options->cancelled && options->cancelled(options->context);
}

int debuginfod_fetch(const char *build_id, const struct binary_options *options)
{
    const char *servers = getenv(DEBUGINFOD_URLS_ENV_VAR);
    void *library = servers && *servers ? load_library() : NULL;
    if (!library)
        return -1;
    int descriptor = -1;
    debuginfod_client *client = FUNCTION(library, debuginfod_begin)();
    if (client) {
        FUNCTION(library, debuginfod_set_user_data)(client, (void *)options);
        FUNCTION(library, debuginfod_set_progressfn)(client, poll_cancelled);
        descriptor = FUNCTION(library, debuginfod_find_debuginfo)(
            client, (const unsigned char *)build_id, 0, NULL);
        FUNCTION(library, debuginfod_end)(client);
    }
    dlclose(library);
    return descriptor < 0 ? -1 : descriptor;
}
