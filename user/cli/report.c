/* covtrace report: turns recordings into a report. */
#include "base/output.h"
#include "user/cli/cli.h"
#include "user/cli/inputs.h"
#include "user/reports/formats.h"

static const char help[] =
    "Usage: covtrace report [FILE...] [--format table|functions|lcov] [-o OUT]\n";

int command_report(int count, char **arguments, struct error *error)
{
    const char *name = "table", *path = NULL;
    const struct cli_option options[] = {
        {"format", 0, cli_text, &name}, {"output", 'o', cli_text, &path}, {0}};
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    const struct format *format;
    SCOPED(recording_deinit) struct recording recording = {0};
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    SCOPED(output_deinit) struct output output = {0};
    char *fallback = "covtrace.db";
    if (format_find(&format, name, error) ||
        inputs_read(&recording, first < count ? arguments + first : &fallback, count - first,
                    error) ||
        coverage_init(&coverage, &recording, &(struct coverage_options){.reads_sources = true},
                      error) ||
        format_check(format, &coverage, error) || output_init(&output, path, error))
        return -1;
    inputs_say_caveats(&coverage);
    return format->write(output.stream, &coverage, error) ?: output_commit(&output, error);
}
