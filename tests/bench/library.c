/* Times each call of libcovtrace on a running process: library PID [MODULE DEBUG_FOLDER]. */
#include <covtrace.h>
#include <stdlib.h>
#include <time.h>

static double milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#define TIME(name, failed)                                                                         \
    ({                                                                                             \
        double began = milliseconds();                                                             \
        if (failed) {                                                                              \
            fprintf(stderr, "%s: %s\n", name, error.message);                                      \
            return EXIT_FAILURE;                                                                   \
        }                                                                                          \
        printf("%s %f\n", name, milliseconds() - began);                                           \
    })

int main(int count, char **arguments)
{
    struct covtrace_options options = {
        .size = sizeof(options),
        .pid = (pid_t)strtol(arguments[1], NULL, 10),
        .output = "covtrace.db",
        .modules = count > 3 ? (const char *[]){arguments[2], NULL} : NULL,
        .debug_folders = count > 3 ? (const char *[]){arguments[3], NULL} : NULL,
    };
    struct covtrace *recording = NULL;
    struct covtrace_error error = {0};
    struct covtrace_status status = {.size = sizeof(status)};
    TIME("attach", covtrace_open(&recording, &options, &error) ||
                       covtrace_start(recording, &error) ||
                       covtrace_wait(recording, COVTRACE_RECORDING, -1) != COVTRACE_RECORDING);
    TIME("snapshot", covtrace_snapshot(recording, "snapshot.db", &error));
    TIME("status", (covtrace_status(recording, &status), !status.probes));
    TIME("mark", covtrace_mark(recording, "test", &error));
    TIME("reset", covtrace_reset(recording, &error));
    TIME("stop", covtrace_stop(recording, &error));
    TIME("summary", (covtrace_print_summary(recording, stderr), false));
    TIME("close", (covtrace_close(recording), false));
    return EXIT_SUCCESS;
}
