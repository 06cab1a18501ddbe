/* covtrace report: turns recordings into a report, or answers one question about them. */

#include <fnmatch.h>
#include <sys/stat.h>

#include "base/invoker.h"
#include "base/output.h"
#include "user/cli/cli.h"
#include "user/cli/inputs.h"
#include "user/reports/formats.h"
#include "user/reports/questions.h"

enum {
    EXIT_UNDER = 3,
};

static const char help[] =
    "Usage: covtrace report [FILE...] [options]\n"
    "Reports on recordings, merged if there are several. The default is covtrace.db.\n"
    "It needs neither root nor the program.\n"
    "\n"
    "  covtrace report                                a table of files\n"
    "  covtrace report --format functions             each function, and whether it ran\n"
    "  covtrace report --format source --include a.c  one file, line by line\n"
    "  covtrace report --format html                  a page to browse, in covtrace.html\n"
    "  covtrace report --format lcov -o lcov.info     for genhtml, editors and CI\n"
    "  covtrace report prod/*.db --never-run          dead code, largest first\n"
    "  covtrace report --callers old_parser           who still calls it (needs --stacks)\n"
    "  covtrace report --who db.c:120                 the tests that run a line\n"
    "  git diff | covtrace report --affected -        the tests to run for a change\n"
    "  git diff main | covtrace report --patch - --fail-under 80\n"
    "                                                 fail if a change is poorly tested\n"
    "\n"
    "What to write:\n"
    "  --format NAME       table, functions, source, never-run, tests, html, markdown,\n"
    "                      json, lcov, cobertura, opencover, sonar or drcov\n"
    "  --never-run         the same as --format never-run\n"
    "  --who FILE:LINE     the tests that ran a line\n"
    "  --affected PATCH    the tests that ran what a diff is about to change\n"
    "  --callers GLOB      the stack with which each matching function first ran\n"
    "  -o, --output PATH   where to write; for html, a PATH without .html is a folder\n"
    "  --fail-under N      exit with 3 if under N% of lines are hit, counting the\n"
    "                      unobserved as not hit\n"
    "\n"
    "What to count (all but --patch can repeat):\n"
    "  --include GLOB      only these files, by path or base name\n"
    "  --exclude GLOB      not these files\n"
    "  --test NAME         only what this test ran; a glob also works\n"
    "  --patch PATCH       only the lines that a unified diff added; - is standard input\n"
    "\n" INPUTS_SOURCE_HELP;

struct request {
    const struct format *format;
    const char *output;
    const char *who, *affected, *callers;
    const char *patch;
    double least_percent;
    struct coverage_options coverage;
};

static int parse_format(const char *text, void *value, struct error *error)
{
    return format_find(value, text, error);
}

static int parse_percent(const char *text, void *value, struct error *error)
{
    char *end;
    double percent = strtod(text, &end);
    if (end == text || end[*end == '%'] || !(percent >= 0 && percent <= 100))
        return fail(error, ERROR_USAGE, "'%s' is not a percentage from 0 to 100", text);
    *(double *)value = percent;
    return 0;
}

static int parse(struct request *request, int count, char **arguments, struct error *error)
{
    bool never_run = false;
    const struct cli_option options[] = {
        {"format", 0, parse_format, &request->format},
        {"never-run", 0, NULL, &never_run},
        {"who", 0, cli_text, &request->who},
        {"affected", 0, cli_text, &request->affected},
        {"callers", 0, cli_text, &request->callers},
        {"output", 'o', cli_text, &request->output},
        {"fail-under", 0, parse_percent, &request->least_percent},
        {"include", 0, cli_list, &request->coverage.includes},
        {"exclude", 0, cli_list, &request->coverage.excludes},
        {"test", 0, cli_list, &request->coverage.tests},
        {"patch", 0, cli_text, &request->patch},
        INPUTS_SOURCE_OPTIONS(request->coverage),
        {0},
    };
    int first = cli_parse(count, arguments, options, false, help, error);
    if (first < 0)
        return first;
    int questions = !!request->who + !!request->affected + !!request->callers;
    if (questions + never_run + !!request->format > 1)
        return fail(error, ERROR_USAGE,
                    "give only one of --format, --never-run, --who, --affected and --callers");
    if (questions && request->patch)
        return fail(error, ERROR_USAGE, "--patch does not go with --who, --affected or --callers");
    if (!questions && !request->format &&
        format_find(&request->format, never_run ? "never-run" : "table", error))
        return -1;
    return first;
}

static void request_deinit(struct request *request)
{
    coverage_options_deinit(&request->coverage);
}

/* A page goes to its own name, or to index.html in a folder, which is made if need be. */
static char *output_path(const struct request *request)
{
    const char *page = request->format ? request->format->page : NULL;
    const char *path = request->output ?: page ?: "-";
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!page ||
        (exists ? !S_ISDIR(status.st_mode) : fnmatch("@(-|*.html|*.htm)", path, FNM_EXTMATCH) == 0))
        return string_copy(path);
    struct invoker invoker = invoker_get();
    if (mkdir(path, 0777) == 0 && invoker.user != geteuid())
        (void)!lchown(path, invoker.user, invoker.group);
    return string_format("%s/index.html", path);
}

static int ask(FILE *stream, const struct request *request, const struct coverage *coverage,
               struct error *error)
{
    struct answer answer = {.stream = stream};
    int status;
    if (request->who)
        status = answer_who(&answer, coverage, request->who, error);
    else if (request->affected)
        status = answer_affected(&answer, coverage, request->coverage.patch, error);
    else
        status = answer_callers(&answer, coverage, request->callers, error);
    inputs_say_all(answer.doubts);
    return status;
}

static int check_percent(const struct coverage *coverage, double least)
{
    struct tally tally =
        coverage->lines || coverage->is_patch ? coverage->line_tally : coverage->function_tally;
    /* The margin keeps 57 of 100 from falling under a threshold that is stored as 57.0000001. */
    if ((double)tally.hit * 100 >= (least - 1e-9) * (double)tally_total(tally))
        return EXIT_SUCCESS;
    tally.missed += take(tally.unobserved, 0);
    cli_say("%zu of %zu %s were hit, which is %.1f%% and under %g%%", tally.hit, tally_total(tally),
            coverage->lines ? "lines" : "functions", tally_percent(tally), least);
    return EXIT_UNDER;
}

static int write_report(const struct request *request, const struct coverage *coverage,
                        char *const *inputs, struct error *error)
{
    const struct format *format = request->format;
    if (format && format_check(format, coverage, error))
        return -1;
    SCOPED_MEMORY char *path = output_path(request);
    SCOPED(output_deinit) struct output output = {0};
    if (inputs_protect(inputs, path, error) || output_init(&output, path, error))
        return -1;
    if (format)
        inputs_say_all(coverage_caveats(coverage));
    if (format ? format->write(output.stream, coverage, error)
               : ask(output.stream, request, coverage, error))
        return -1;
    if (format && format->page && output.temporary)
        cli_say("open %s in a browser", path);
    return output_commit(&output, error) ?: check_percent(coverage, request->least_percent);
}

int command_report(int count, char **arguments, struct error *error)
{
    SCOPED(request_deinit) struct request request = {.coverage.reads_sources = true};
    int first = parse(&request, count, arguments, error);
    if (first < 0)
        return first;
    SCOPED(patch_free) struct patch_file *patch = NULL;
    const char *patch_path = request.patch ?: request.affected;
    if (patch_path && patch_read(&patch, patch_path, error))
        return -1;
    request.coverage.patch = patch;
    request.coverage.keeps_patch_only = request.patch;
    request.coverage.obeys_markers = request.format;

    char *fallback[] = {"covtrace.db", NULL};
    char **inputs = first < count ? arguments + first : fallback;
    SCOPED(recording_deinit) struct recording recording = {0};
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    if (inputs_read(&recording, inputs, error) ||
        coverage_init(&coverage, &recording, &request.coverage, error))
        return -1;
    return write_report(&request, &coverage, inputs, error);
}
