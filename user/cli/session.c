/* A recording as the command line runs it. */
#include "user/cli/session.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/pidfd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "user/cli/detach.h"
#include "user/cli/ready_file.h"
#include "user/cli/signals.h"
#include "user/cli/view.h"
#include "user/control/control.h"

#define REFRESH_INTERVAL (200 * MILLISECOND)
#define ORPHAN_MESSAGE_DELAY (2 * SECOND)

enum source {
    SOURCE_SIGNALS,
    SOURCE_PHASE,
    SOURCE_CONTROL,
    SOURCE_COMMAND, /* readable when the launched command has exited */
    SOURCE_PARENT,  /* of --detach: hung up when nobody waits for the attach any more */
    SOURCE_COUNT,
};

struct run {
    struct session *session;
    struct covtrace *recording;
    struct covtrace_status status;
    struct pollfd sources[SOURCE_COUNT];
    struct control_server control;
    struct view *view;
    struct output ready;
    int64_t stop_at, command_exited_at;
    struct signals signals;
    bool armed, stopping;
};

int session_parse_avoid(const char *text, void *value, struct error *error)
{
    /* In the order of enum covtrace_feature's bits. */
    static const char *const names[] = {"uprobe-multi", "pid-filter", "forced-writes",
                                        "file-links"};
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        if (strcmp(text, names[index]) == 0) {
            *(uint32_t *)value |= 1U << index;
            return 0;
        }
    }
    return fail(error, ERROR_USAGE, "'%s' is not one of %s, %s, %s or %s", text, names[0], names[1],
                names[2], names[3]);
}

static const char *const *end_list(char ***list)
{
    arrput(*list, NULL);
    return (const char *const *)*list;
}

static int complete_options(struct session *session, char **command, struct error *error)
{
    struct covtrace_options *options = &session->options;
    if (options->pid && *command)
        return fail(error, ERROR_USAGE, "give either -p PID or a command, not both");
    if (!options->pid && !*command)
        return fail(error, ERROR_USAGE, "give -p PID to attach, or -- COMMAND to launch");
    options->size = sizeof(*options);
    options->command = *command ? (const char *const *)command : NULL;
    options->modules = end_list(&session->modules);
    options->includes = end_list(&session->includes);
    options->excludes = end_list(&session->excludes);
    options->functions = end_list(&session->functions);
    options->test_functions = end_list(&session->test_functions);
    options->traced_functions = end_list(&session->traced_functions);
    options->debug_folders = end_list(&session->debug_folders);
    options->timeout_ms = MIN((session->timeout + MILLISECOND - 1) / MILLISECOND, UINT32_MAX);
    return 0;
}

static int on_armed(struct run *run, struct error *error)
{
    const struct session *session = run->session;
    run->armed = true;
    run->sources[SOURCE_PHASE].fd = covtrace_phase_descriptor(run->recording, COVTRACE_ENDED);
    run->stop_at = session->duration ? clock_now() + session->duration : NEVER;
    if (ready_file_create(&run->ready, error))
        return -1;
    view_clear(run->view);
    if (session->detach) {
        cli_say("recording process %d in the background; end it with covtrace ctl -p %d stop",
                run->status.pid, run->status.pid);
        detach_complete(take(run->sources[SOURCE_PARENT].fd, -1));
    } else if (!session->options.command && !session->duration) {
        cli_say("recording process %d; press Ctrl-C to stop", run->status.pid);
    }
    return 0;
}

static void on_command_exit(struct run *run)
{
    close(take(run->sources[SOURCE_COMMAND].fd, -1));
    run->command_exited_at = clock_now();
    run->stopping |= run->signals.last != 0;
}

static void mention_orphans(struct run *run)
{
    if (run->command_exited_at && clock_now() - run->command_exited_at > ORPHAN_MESSAGE_DELAY) {
        cli_say(
            "the command has exited, and its children are still recorded; press Ctrl-C to stop");
        run->command_exited_at = 0;
    }
}

static int supervise(struct run *run, struct error *error)
{
    while (!run->stopping && clock_now() < run->stop_at) {
        poll(run->sources, SOURCE_COUNT,
             clock_timeout(MIN(run->stop_at, clock_now() + REFRESH_INTERVAL)));
        covtrace_status(run->recording, &run->status);
        if (run->status.phase == COVTRACE_ENDED)
            break;
        if (!run->armed && run->status.phase == COVTRACE_RECORDING && on_armed(run, error))
            return -1;
        if (run->sources[SOURCE_SIGNALS].revents)
            run->stopping |=
                signals_take(&run->signals, run->armed ? run->sources[SOURCE_COMMAND].fd : -1);
        if (run->sources[SOURCE_COMMAND].revents)
            on_command_exit(run);
        if (run->sources[SOURCE_CONTROL].revents)
            run->stopping |= control_server_serve(&run->control);
        run->stopping |= !run->armed && run->sources[SOURCE_PARENT].revents;
        mention_orphans(run);
        view_update(run->view, &run->status);
    }
    return 0;
}

static int listen_for_control(struct run *run, struct error *error)
{
    const char *output = run->session->options.output;
    if (!output)
        return 0;
    if (control_server_init(&run->control, run->recording, run->status.pid, output, error) == 0)
        run->sources[SOURCE_CONTROL].fd = run->control.events;
    return run->sources[SOURCE_CONTROL].fd < 0 && run->session->detach ? -1 : 0;
}

static int begin(struct run *run, struct error *error)
{
    const struct session *session = run->session;
    struct covtrace_error *public_error = (struct covtrace_error *)error;
    if (ready_file_init(&run->ready, session->ready_file, error) ||
        signals_init(&run->signals, error))
        return -1;
    run->sources[SOURCE_SIGNALS].fd = run->signals.descriptor;
    if (covtrace_open(&run->recording, &session->options, public_error) ||
        (session->consumer &&
         covtrace_add_consumer(run->recording, session->consumer, NULL, public_error)))
        return -1;
    /* A launched command, or a stream of results, has the terminal once the recording begins. */
    run->view = view_create(run->recording,
                            !session->options.command && !session->consumer && !session->detach);
    if (covtrace_start(run->recording, public_error))
        return -1;
    covtrace_status(run->recording, &run->status);
    run->sources[SOURCE_PHASE].fd = covtrace_phase_descriptor(run->recording, COVTRACE_RECORDING);
    if (session->options.command)
        run->sources[SOURCE_COMMAND].fd = pidfd_open(run->status.pid, 0);
    return listen_for_control(run, error);
}

/* A recording that ends before its command leaves it to finish, unless a signal says to go. */
static int wait_for_command(struct run *run)
{
    int command = run->sources[SOURCE_COMMAND].fd;
    if ((run->signals.last && run->stopping && command >= 0) ||
        !signals_await_command(&run->signals, command))
        return signals_status(&run->signals);
    return covtrace_wait_for_command(run->recording);
}

static int conclude(struct run *run, struct error *error)
{
    const struct session *session = run->session;
    view_clear(run->view);
    control_server_withdraw(&run->control);
    int failed = covtrace_stop(run->recording, (struct covtrace_error *)error);
    control_server_conclude(&run->control, error);
    if (failed)
        return -1;
    /* A command may come and go between two looks at the phase. */
    if (!run->armed && !run->stopping && ready_file_create(&run->ready, error))
        return -1;
    session->conclude(run->recording, session->context);
    return session->options.command && !session->detach ? wait_for_command(run) : 0;
}

static void run_deinit(struct run *run)
{
    control_server_deinit(&run->control);
    covtrace_close(run->recording);
    view_destroy(run->view);
    output_deinit(&run->ready);
    signals_deinit(&run->signals);
    guard_close(&run->sources[SOURCE_COMMAND].fd);
}

int session_run(struct session *session, char **command, struct error *error)
{
    SCOPED(run_deinit)
    struct run run = {.session = session,
                      .status.size = sizeof(run.status),
                      .stop_at = NEVER,
                      .signals.descriptor = -1};
    for (size_t source = 0; source < SOURCE_COUNT; source++)
        run.sources[source] = (struct pollfd){-1, POLLIN, 0};
    if (complete_options(session, command, error))
        return -1;
    if (session->detach) {
        int status = detach_begin(&run.sources[SOURCE_PARENT].fd, error);
        if (run.sources[SOURCE_PARENT].fd < 0)
            return status;
    }
    return begin(&run, error) || supervise(&run, error) ? -1 : conclude(&run, error);
}

void session_deinit(struct session *session)
{
    arrfree(session->modules);
    arrfree(session->includes);
    arrfree(session->excludes);
    arrfree(session->functions);
    arrfree(session->test_functions);
    arrfree(session->traced_functions);
    arrfree(session->debug_folders);
}
