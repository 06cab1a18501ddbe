/* covtrace diff: shows what ran in one recording and not in the other. */
#include "base/output.h"
#include "user/cli/cli.h"
#include "user/cli/inputs.h"
#include "user/reports/difference.h"

static const char help[] =
    "Usage: covtrace diff A B [options]\n"
    "Lists the lines, functions and branches that ran in one recording and not in the other,\n"
    "and, where both have counts, what ran more often.\n"
    "\n"
    "  covtrace diff production.db tests.db           what users run and no test does\n"
    "  covtrace diff good.db bad.db --include net.c   where a failing run went instead\n"
    "\n"
    "What the other recording did not watch is listed apart. Where the source of a file\n"
    "differs, its functions are still compared, by name.\n"
    "\n"
    "  --include GLOB      only these files, by path or base name; can repeat\n"
    "  --exclude GLOB      not these files; can repeat\n"
    "  -o, --output PATH   where to write\n"
    "\n" INPUTS_SOURCE_HELP;

struct side {
    struct recording recording;
    struct coverage coverage;
};

static int side_init(struct side *side, char *path, const struct coverage_options *options,
                     struct error *error)
{
    if (inputs_read(&side->recording, (char *[]){path, NULL}, error) ||
        coverage_init(&side->coverage, &side->recording, options, error))
        return -1;
    if (!arrlenu(side->coverage.files))
        return fail(error, ERROR_NOTHING_TO_TRACE, "%s holds no code, or all of it is excluded",
                    path);
    if (side->recording.gaps)
        cli_say("%s has gaps, in which more may have run; covtrace report lists them", path);
    return 0;
}

static void side_deinit(struct side *side)
{
    coverage_deinit(&side->coverage);
    recording_deinit(&side->recording);
}

int command_diff(int count, char **arguments, struct error *error)
{
    const char *path = NULL;
    SCOPED(coverage_options_deinit) struct coverage_options view = {0};
    const struct cli_option options[] = {
        {"include", 0, cli_list, &view.includes},
        {"exclude", 0, cli_list, &view.excludes},
        {"output", 'o', cli_text, &path},
        INPUTS_SOURCE_OPTIONS(view),
        {0},
    };
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    if (count - first != 2)
        return fail(error, ERROR_USAGE, "name two recordings to compare");

    char **names = arguments + first;
    SCOPED(side_deinit) struct side one = {0};
    SCOPED(side_deinit) struct side other = {0};
    SCOPED(output_deinit) struct output output = {0};
    if (side_init(&one, names[0], &view, error) || side_init(&other, names[1], &view, error) ||
        inputs_protect(names, path ?: "-", error) || output_init(&output, path, error))
        return -1;
    difference_print(output.stream, &one.coverage, names[0], &other.coverage, names[1]);
    fputc('\n', output.stream);
    difference_print(output.stream, &other.coverage, names[1], &one.coverage, names[0]);
    return output_commit(&output, error);
}
