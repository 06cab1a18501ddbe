/* The trace command: a live stream of function entries. */
#include <errno.h>
#include <inttypes.h>
#include <jansson.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/output.h"
#include "base/text.h"
#include "user/cli/backlog.h"
#include "user/cli/session.h"

static const char help[] =
    "Usage: covtrace trace --function GLOB [options] -p PID\n"
    "       covtrace trace --function GLOB [options] -- COMMAND [ARGUMENTS...]\n"
    "\n"
    "Prints a line for each call of the chosen functions: when, in which thread and, with\n"
    "--stacks, from where. Past the limit a function's probe is taken out for the rest of the\n"
    "second, so that a hot function does not slow the program down.\n"
    "\n"
    "  sudo covtrace trace -p 4242 --function '*Command'          calls as they happen\n"
    "  sudo covtrace trace -p 4242 --function old_api --stacks    who calls it\n"
    "  sudo covtrace trace -p 4242 --module 'libc.so*' --function fsync --stacks\n"
    "  sudo covtrace trace --function 'main.*' --format json -o calls.json -- ./app\n"
    "\n"
    "What to print:\n"
    "      --function GLOB      functions to trace, by linker name or readable name\n"
    "      --stacks             show each call's stack\n"
    "      --limit N            calls reported in a second (1000)\n"
    "      --format text|json   json is one object on each line\n"
    "  -o, --output FILE        instead of standard output; it appears at the end\n" SESSION_HELP;

typedef void entry_writer(FILE *stream, const struct covtrace_method *method,
                          const struct covtrace_moment *moment);

struct trace {
    entry_writer *write;
    struct output output;
    struct backlog *backlog;
    uint64_t written, unwritten;
    struct error failure;
};

static void write_text(FILE *stream, const struct covtrace_method *method,
                       const struct covtrace_moment *moment)
{
    char clock[16];
    strftime(clock, sizeof(clock), "%T",
             localtime_r(&(time_t){moment->time / SECOND}, &(struct tm){0}));
    SCOPED_MEMORY char *line =
        string_format("%s.%06d %d/%d %s: %s", clock, (int)(moment->time % SECOND / 1000),
                      moment->pid, moment->thread, moment->thread_name, method->title);
    SCOPED_MEMORY char *printable = text_printable(line);
    fprintf(stream, "%s\n", printable);
    for (size_t index = 0; index < moment->frame_count; index++) {
        const struct covtrace_frame *frame = &moment->frames[index];
        if (frame->file)
            fprintf(stream, "    %s  %s:%u\n", frame->function, frame->file, frame->line);
        else
            fprintf(stream, "    %s\n", frame->function);
    }
    if (moment->cut)
        fputs("    [cut]\n", stream);
}

static json_t *json_text(const char *text)
{
    SCOPED_MEMORY char *printable = text ? text_printable(text) : NULL;
    return printable ? json_string(printable) : json_null();
}

static void write_json(FILE *stream, const struct covtrace_method *method,
                       const struct covtrace_moment *moment)
{
    json_auto_t *entry =
        json_pack("{sI si si so so so}", "time", (json_int_t)moment->time, "pid", moment->pid,
                  "tid", moment->thread, "thread", json_text(moment->thread_name), "function",
                  json_text(method->title), "module", json_text(method->module->path));
    if (moment->frame_count || moment->cut) {
        json_t *stack = json_array();
        for (size_t index = 0; index < moment->frame_count; index++) {
            const struct covtrace_frame *frame = &moment->frames[index];
            json_array_append_new(stack, json_pack("{ss ss? si}", "function", frame->function,
                                                   "file", frame->file, "line", frame->line));
        }
        json_object_set_new(entry, "stack", stack);
        json_object_set_new(entry, "cut", json_boolean(moment->cut));
    }
    json_dumpf(entry, stream, JSON_COMPACT);
    fputc('\n', stream);
}

static int parse_format(const char *text, void *value, struct error *error)
{
    if (strcmp(text, "text") != 0 && strcmp(text, "json") != 0)
        return fail(error, ERROR_USAGE, "'%s' is neither text nor json", text);
    *(entry_writer **)value = *text == 't' ? write_text : write_json;
    return 0;
}

static void on_entry(void *context, const struct covtrace_method *method,
                     const struct covtrace_moment *moment)
{
    struct trace *trace = context;
    SCOPED_MEMORY char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (stream)
        trace->write(stream, method, moment);
    if (stream && fclose(stream) == 0 && backlog_add(trace->backlog, text, size))
        trace->written++;
    else
        trace->unwritten++;
}

static void conclude(struct covtrace *recording, void *context)
{
    struct trace *trace = context;
    errno = backlog_close(take(trace->backlog, NULL));
    /* A reader such as head may leave when it has seen enough. */
    if (!errno)
        output_commit(&trace->output, &trace->failure);
    else if (errno != EPIPE)
        (void)fail_errno(&trace->failure, "cannot write %s", trace->output.path);
    struct covtrace_status status = {.size = sizeof(status)};
    covtrace_status(recording, &status);
    cli_say("traced %" PRIu64 " call%s", trace->written, trace->written == 1 ? "" : "s");
    if (status.entries_skipped)
        cli_say("skipped at least %" PRIu64 " more: %" PRIu64 " times a function went unwatched "
                "for the rest of a second; raise --limit, or name fewer functions",
                status.entries_skipped, status.entry_pauses);
    if (status.stacks_dropped)
        cli_say("dropped %" PRIu64 " more, whose stacks came too fast; lower --limit",
                status.stacks_dropped);
    if (trace->unwritten)
        cli_say("dropped %" PRIu64 " more, because the output was read too slowly",
                trace->unwritten);
}

static void trace_deinit(struct trace *trace)
{
    backlog_close(trace->backlog);
    output_deinit(&trace->output);
}

int command_trace(int count, char **arguments, struct error *error)
{
    SCOPED(trace_deinit) struct trace trace = {.write = write_text};
    struct covtrace_callbacks consumer = {sizeof(consumer), &trace, .entry = on_entry};
    SCOPED(session_deinit)
    struct session session = {.options.level = COVTRACE_LEVEL_NONE,
                              .consumer = &consumer,
                              .conclude = conclude,
                              .context = &trace};
    const char *path = NULL;
    const struct cli_option options[] = {
        SESSION_OPTIONS(session),
        {"function", 0, cli_list, &session.traced_functions},
        {"limit", 0, cli_number, &session.options.entry_limit},
        {"format", 0, parse_format, &trace.write},
        {"output", 'o', cli_text, &path},
        {0},
    };
    int first = cli_parse(count, arguments, options, true, help, error);
    if (first < 0)
        return first;
    if (!session.traced_functions)
        return fail(error, ERROR_USAGE, "name the functions to trace with --function GLOB");
    if (output_init(&trace.output, path, error))
        return -1;
    trace.backlog = backlog_open(trace.output.stream);
    if (!trace.backlog)
        return fail_errno(error, "cannot start a thread");
    int status = session_run(&session, arguments + first, error);
    if (status < 0 || !trace.failure.kind)
        return status;
    *error = trace.failure;
    return -1;
}
