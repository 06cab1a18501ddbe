/* The phrases and figures that several reports print. */
#include "user/reports/words.h"

#include <stdarg.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

static const struct {
    const char *key, *text;
} reasons[] = {
    [POINT_NO_SAFE_SITE] = {"no_safe_site", "no instruction there is safe to probe"},
    [POINT_UNDECODABLE] = {"undecodable", "the instructions could not be decoded"},
    [POINT_KERNEL_REFUSED] = {"kernel_refused", "the kernel refused the probe"},
    [POINT_OTHER_TRACER] = {"other_tracer", "another tracer's breakpoint was there first"},
    [POINT_PROBE_LOST] = {"probe_lost", "the probe vanished during the recording"},
    [POINT_NOT_ARMED] = {"not_armed", "the recording ended before the probe was armed"},
    [POINT_PROCESS_MISSED] = {"process_missed", "a process ran for a while without probes"},
    [POINT_NOT_IN_ALL_RUNS] = {"not_in_all_runs", "one of the merged recordings did not watch it"},
    [POINT_OVER_BUDGET] = {"over_budget", "watching it would have slowed the target too much"},
    [POINT_NOT_REWRITTEN] = {"not_rewritten", "its method could not be rewritten"},
    [POINT_ALREADY_RUNNING] = {"already_running", "its method was running before the attach"},
    [POINT_BYPASSED] = {"bypassed", "the line ran without reaching a watched branch"},
};
_Static_assert(COUNT_OF(reasons) == POINT_STATE_COUNT, "every reason has its words");

const char *state_name(enum point_state state)
{
    if (state_is_unobserved(state))
        return "unobserved";
    return state == POINT_HIT ? "hit" : "not hit";
}

const char *reason_key(enum point_state state)
{
    return reasons[state].key;
}

const char *reason_text(enum point_state state)
{
    return reasons[state].text;
}

__attribute__((format(printf, 1, 2))) static struct phrase phrase(const char *format, ...)
{
    struct phrase result;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

struct phrase phrase_fraction(struct tally tally)
{
    return tally_watched(tally) ? phrase("%zu/%zu", tally.hit, tally_watched(tally)) : phrase("-");
}

struct phrase phrase_percent(struct tally tally)
{
    return tally_watched(tally) ? phrase("%.1f%%", tally_percent(tally)) : phrase("-");
}

struct phrase phrase_count(size_t count, const char *noun)
{
    const char *plural = strchr("sh", noun[strlen(noun) - 1]) ? "es" : "s";
    return phrase("%zu %s%s", count, noun, count == 1 ? "" : plural);
}

struct phrase phrase_runs(uint64_t count, const char *noun)
{
    return phrase("%s%s", count_is_bound(count) ? "at least " : "",
                  phrase_count(count_value(count), noun).text);
}

struct phrase phrase_amounts(size_t lines, size_t functions, size_t branches, const char *last)
{
    if (branches && !lines && !functions)
        return phrase_count(branches, "branch");
    return phrase("%s%s%s%s%s", phrase_count(lines, "line").text, branches ? ", " : last,
                  phrase_count(functions, "function").text, branches ? last : "",
                  branches ? phrase_count(branches, "branch").text : "");
}

struct phrase phrase_source(const struct covered_file *file)
{
    if (file->is_module)
        return phrase(" (no source)");
    return source_is_usable(file->status)
               ? (struct phrase){""}
               : phrase(" (source %s)", source_status_name(file->status));
}

struct phrase phrase_duration(double seconds)
{
    if (seconds < 1)
        return phrase("%.0f ms", seconds * 1000);
    if (seconds < 120)
        return phrase("%.1f s", seconds);
    if (seconds < 7200)
        return phrase("%.1f min", seconds / 60);
    return seconds < 172800 ? phrase("%.1f h", seconds / 3600)
                            : phrase("%.1f days", seconds / 86400);
}

struct phrase phrase_watched(const struct recording *recording)
{
    struct {
        char *key;
        bool value;
    } *hosts = NULL;
    size_t count = 0;
    double seconds = 0;
    array_each(process, recording->processes) {
        shput(hosts, process->host ?: "", true);
        count += process->count;
        seconds += (double)process->watched / SECOND;
    }
    struct phrase where = phrase(" on %td hosts", shlen(hosts));
    bool several = shlen(hosts) > 1;
    shfree(hosts);
    return phrase("%s%s for %s%s", phrase_count(count, "process").text, several ? where.text : "",
                  phrase_duration(seconds).text, count > 1 ? " in all" : "");
}

void print_ranges(FILE *stream, const char *prefix, const struct covered_line *begin,
                  const struct covered_line *end, enum point_state state, size_t most)
{
    size_t printed = 0;
    for (const struct covered_line *line = begin; line != end; line++) {
        if (line->state != state)
            continue;
        fputs(printed ? ", " : prefix, stream);
        if (printed++ == most) {
            fputs("...", stream);
            break;
        }
        fprintf(stream, "%u", line->number);
        const struct covered_line *first = line;
        while (line + 1 != end && line[1].state == state)
            line++;
        if (line != first)
            fprintf(stream, "-%u", line->number);
    }
}

bool any_watched_from_start(const struct recording *recording)
{
    array_each(process, recording->processes)
        if (process->from_start)
            return true;
    return false;
}

void print_line(FILE *stream, const char *format, ...)
{
    SCOPED_MEMORY char *line = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (length < 0)
        abort();
    SCOPED_MEMORY char *printable = text_printable(line);
    fprintf(stream, "%s\n", printable);
}

void print_notes(FILE *stream, const struct recording *recording)
{
    array_each(note, recording->notes)
        print_line(stream, "Note: %s", *note);
}
