/* Source in the terminal, with each line's state, count and branches in the margin. */
#include <inttypes.h>
#include <sys/param.h>

#include "user/reports/caveats.h"
#include "user/reports/formats.h"
#include "user/reports/words.h"

struct listing {
    FILE *stream;
    bool in_colour;
    int count_width, branch_width; /* of those columns in this file; 0 for none */
};

struct margin {
    const char *mark, *colour;
};

static struct margin margin_of(enum point_state state)
{
    if (state_is_unobserved(state))
        return (struct margin){"?", "33"};
    return state == POINT_HIT ? (struct margin){"hit", "32"} : (struct margin){"MISS", "1;31"};
}

static struct phrase count_cell(const struct covered_line *line)
{
    struct phrase cell = {""};
    if (line && line->state == POINT_HIT && line->count != COUNT_UNKNOWN)
        snprintf(cell.text, sizeof(cell.text), " %s%" PRIu64,
                 count_is_bound(line->count) ? ">=" : "", count_value(line->count));
    return cell;
}

static struct phrase branch_cell(const struct covered_line *line)
{
    struct phrase cell = {""};
    struct tally tally = line ? edges_tally(line->edges) : (struct tally){0};
    if (tally_total(tally))
        snprintf(cell.text, sizeof(cell.text), " [%zu/%zu%s]", tally.hit, tally_watched(tally),
                 tally.unobserved ? "?" : "");
    return cell;
}

/* A row under a line that ran, for each branch of which the margin does not say everything. */
static void print_branches(const struct listing *listing, const struct covered_line *line)
{
    branch_each(branch, line) {
        struct tally tally = edges_tally(branch);
        if (tally.hit == tally_total(tally) && branch.begin->count == COUNT_UNKNOWN)
            continue;
        fprintf(listing->stream, "%11s%*s : branch", "",
                listing->count_width + listing->branch_width, "");
        slice_each(edge, branch) {
            bool has_count = edge->state == POINT_HIT && edge->count != COUNT_UNKNOWN;
            fprintf(listing->stream, "%s %s", edge->path ? "," : "",
                    has_count ? phrase_runs(edge->count, "time").text
                              : margin_of(edge->state).mark);
            if (edge->target_line)
                fprintf(listing->stream, " to line %u", edge->target_line);
        }
        fputc('\n', listing->stream);
    }
}

static void print_row(const struct listing *listing, uint32_t number,
                      const struct covered_line *line, const char *text)
{
    struct margin margin = line ? margin_of(line->state) : (struct margin){"", "2"};
    SCOPED_MEMORY char *printable = source_line_printable(text);
    if (listing->in_colour)
        fprintf(listing->stream, "\033[%sm", margin.colour);
    fprintf(listing->stream, "%6u %4s%*s%*s |%s%s%s\n", number, margin.mark, listing->count_width,
            count_cell(line).text, listing->branch_width, branch_cell(line).text,
            listing->in_colour ? "\033[0m" : "", *printable ? " " : "", printable);
    if (line && line->state == POINT_HIT)
        print_branches(listing, line);
}

static void print_tallies(FILE *stream, struct tally lines, struct tally branches)
{
    fprintf(stream, ": %s of lines (%s)", phrase_percent(lines).text, phrase_fraction(lines).text);
    if (tally_watched(branches))
        fprintf(stream, ", %s of branches (%s)", phrase_percent(branches).text,
                phrase_fraction(branches).text);
}

static void print_file(struct listing listing, const struct covered_file *file)
{
    slice_each(line, file->lines) {
        listing.count_width = MAX(listing.count_width, (int)strlen(count_cell(line).text));
        listing.branch_width = MAX(listing.branch_width, (int)strlen(branch_cell(line).text));
    }
    fprintf(listing.stream, "%s%s", file->name, phrase_source(file).text);
    print_tallies(listing.stream, file->line_tally, file->branch_tally);
    fputc('\n', listing.stream);
    SCOPED(source_deinit) struct source source = {0};
    source_reload(&source, file->location, file->status);
    const struct covered_line *line = file->lines.begin;
    for (uint32_t number = 1; number <= arrlenu(source.lines); number++) {
        bool has_code = line != file->lines.end && line->number == number;
        if (!file->change || ranges_contain(file->change->after.lines, number))
            print_row(&listing, number, has_code ? line : NULL, source.lines[number - 1]);
        line += has_code;
    }
    for (; line != file->lines.end; line++)
        print_row(&listing, line->number, line, "");
    fputc('\n', listing.stream);
}

int write_source(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    struct listing listing = {.stream = stream,
                              .in_colour = isatty(fileno(stream)) && !getenv("NO_COLOR")};
    print_gaps(stream, coverage->recording);
    array_each(file, coverage->files)
        if (tally_total(file->line_tally))
            print_file(listing, file);
    fputs("Total", stream);
    print_tallies(stream, coverage->line_tally, coverage->branch_tally);
    fprintf(stream, ", and %zu unobserved, marked \"?\".%s\n",
            coverage->line_tally.unobserved + coverage->branch_tally.unobserved,
            coverage->has_counts ? " \">=\" means at least." : "");
    return 0;
}
