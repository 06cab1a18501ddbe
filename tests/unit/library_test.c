/* What libcovtrace refuses before it touches a process. */
#include "include/covtrace.h"

#include <string.h>
#include <unistd.h>

#include "tests/unit/unit.h"

static void assert_refused(int status, const struct covtrace_error *error,
                           enum covtrace_error_kind kind, const char *cause)
{
    assert_int_equal(status, -1);
    assert_int_equal(error->kind, kind);
    assert_non_null(strstr(error->message, cause));
}

static void assert_not_opened(struct covtrace_options options, const char *cause)
{
    struct covtrace *recording;
    struct covtrace_error error;
    options.size = sizeof(options);
    assert_refused(covtrace_open(&recording, &options, &error), &error, COVTRACE_BAD_USAGE, cause);
    assert_null(recording);
}

static void a_recording_has_one_target_that_is_not_the_caller(void **state)
{
    (void)state;
    const char *const command[] = {"true", NULL};
    assert_not_opened((struct covtrace_options){0}, "either");
    assert_not_opened((struct covtrace_options){.pid = 1, .command = command}, "either");
    assert_not_opened((struct covtrace_options){.pooled = true, .command = command}, "pooled");
    assert_not_opened((struct covtrace_options){.pid = getpid()}, "itself");
}

static void a_pool_that_has_not_started_takes_no_commands(void **state)
{
    (void)state;
    struct covtrace_options options = {.size = sizeof(options), .pooled = true};
    struct covtrace *pool;
    struct covtrace_error error;
    assert_int_equal(covtrace_open(&pool, &options, &error), 0);
    assert_refused(covtrace_add_process(pool, getpid(), 0, NULL, &error), &error,
                   COVTRACE_BAD_USAGE, "itself");
    assert_refused(covtrace_add_process(pool, 1, 0, NULL, &error), &error, COVTRACE_NO_PROCESS,
                   "still attaching");
    assert_refused(covtrace_mark(pool, "", &error), &error, COVTRACE_BAD_USAGE, "name");
    assert_refused(covtrace_reset(pool, &error), &error, COVTRACE_NO_PROCESS, "still attaching");
    assert_refused(covtrace_snapshot(pool, "/dev/null", &error), &error, COVTRACE_NO_PROCESS,
                   "still attaching");
    assert_refused(covtrace_add_consumer(pool, &(struct covtrace_callbacks){0}, NULL, &error),
                   &error, COVTRACE_INCOMPATIBLE_VERSION, "size");
    covtrace_close(pool);
}

static void only_a_pool_takes_more_processes(void **state)
{
    (void)state;
    struct covtrace_options options = {.size = sizeof(options),
                                       .command = (const char *const[]){"true", NULL}};
    struct covtrace *recording;
    struct covtrace_error error;
    assert_int_equal(covtrace_open(&recording, &options, &error), 0);
    assert_refused(covtrace_add_process(recording, 1, 0, NULL, &error), &error, COVTRACE_BAD_USAGE,
                   "pooled");
    covtrace_close(recording);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_recording_has_one_target_that_is_not_the_caller),
        cmocka_unit_test(a_pool_that_has_not_started_takes_no_commands),
        cmocka_unit_test(only_a_pool_takes_more_processes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
