/*
 * Runs a command, and prints each of its functions the first time that it runs.
 *
 *     cc first_hits.c $(pkg-config --cflags --libs covtrace) -o first_hits
 *     sudo ./first_hits ./program
 */
#include <covtrace.h>

static void print_method(void *context, const struct covtrace_method *method)
{
    (void)context;
    fprintf(stderr, "first hit: %s\n", method->title);
}

int main(int count, char **arguments)
{
    (void)count;
    struct covtrace_options options = {.size = sizeof(options),
                                       .command = (const char *const *)arguments + 1};
    struct covtrace_callbacks callbacks = {.size = sizeof(callbacks), .method = print_method};
    struct covtrace *recording;
    struct covtrace_error error;
    int failed = covtrace_open(&recording, &options, &error) ||
                 covtrace_add_consumer(recording, &callbacks, NULL, &error) ||
                 covtrace_start(recording, &error);
    if (!failed) {
        covtrace_wait(recording, COVTRACE_ENDED, -1);
        failed = covtrace_stop(recording, &error);
    }
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    int status = failed ? 1 : covtrace_wait_for_command(recording);
    covtrace_close(recording);
    return status;
}
