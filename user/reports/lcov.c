/*
 * lcov tracefiles, in the subset that genhtml 1.16 and 2 both accept.
 *
 * 1.16 cannot read a function's last line, so 2 takes it to be the line before the next function,
 * and rejects a file unless each function is hit exactly when one of those lines is. A lambda that
 * never ran breaks that rule, and so does a function whose code is all inlined from elsewhere.
 * Functions that start on one line are judged together, so such a function is written at the line
 * of a neighbour, with its own name and state. 2 also needs a DA record on each function's line, so
 * a function starts at its first watched line.
 */
#include <ctype.h>
#include <inttypes.h>

#include "user/reports/formats.h"
#include "user/reports/span_index.h"

/* The functions that start on one line. */
struct group {
    const struct covered_function *begin, *end;
    uint64_t calls;
    bool hit;
    bool fits;
    uint32_t line; /* where they are written; 0 if there is no place */
};

static struct group *list_groups(const struct covered_file *file)
{
    struct group *groups = NULL;
    slice_each(function, file->functions) {
        if (state_is_unobserved(function->state))
            continue;
        if (!groups || arrlast(groups).line != function->line)
            arrput(groups, ((struct group){.begin = function, .line = function->line}));
        arrlast(groups).end = function + 1;
        arrlast(groups).calls = count_add(arrlast(groups).calls, function->count);
        arrlast(groups).hit |= function->state == POINT_HIT;
    }
    return groups;
}

/* Works upwards, because the lines of a group that has to move fall to the one above it. */
static void place_groups(struct group *groups, const struct covered_file *file)
{
    const struct covered_line *line = file->lines.end;
    struct tally lines = {0};
    uint32_t first_watched = 0;
    for (size_t index = arrlenu(groups); index-- > 0;) {
        struct group *group = &groups[index];
        for (; line != file->lines.begin && line[-1].number >= group->line; line--) {
            tally_count(&lines, line[-1].state);
            if (!state_is_unobserved(line[-1].state))
                first_watched = line[-1].number;
        }
        group->fits = tally_watched(lines) && group->hit == (lines.hit > 0);
        group->line = group->fits ? first_watched : 0;
        if (group->fits)
            lines = (struct tally){0};
    }
}

/* Gives each misfit the line of the nearest group before it that it does not make hit. */
static void borrow_lines(struct group *groups, bool backwards)
{
    uint32_t any = 0, hit = 0;
    for (size_t step = 0; step < arrlenu(groups); step++) {
        struct group *group = &groups[backwards ? arrlenu(groups) - 1 - step : step];
        if (group->fits) {
            any = group->line;
            hit = group->hit ? group->line : hit;
        } else if (!group->line) {
            group->line = group->hit ? hit : any;
        }
    }
}

static void write_functions_of(FILE *stream, const struct group *groups)
{
    struct tally tally = {0};
    array_each(group, groups) {
        slice_each(function, *group) {
            if (!group->line || state_is_unobserved(function->state))
                continue;
            fprintf(stream, "FN:%u,%s\nFNDA:%" PRIu64 ",%s\n", group->line, function->name,
                    plain_count(function->state, function->count), function->name);
            tally_count(&tally, function->state);
        }
    }
    fprintf(stream, "FNF:%zu\nFNH:%zu\n", tally_watched(tally), tally.hit);
}

static void write_line(FILE *stream, struct tally *tally, uint32_t number, enum point_state state,
                       uint64_t count)
{
    if (!state_is_unobserved(state))
        fprintf(stream, "DA:%u,%" PRIu64 "\n", number, plain_count(state, count));
    tally_count(tally, state);
}

/* Blocks and their branches are numbered without gaps. "-" says that a block never ran. */
static void write_branches_of(FILE *stream, const struct covered_line *line)
{
    uint32_t block = 0;
    branch_each(branch, line) {
        struct tally tally = edges_tally(branch);
        uint32_t number = 0;
        slice_each(edge, branch) {
            if (state_is_unobserved(edge->state))
                continue;
            fprintf(stream, "BRDA:%u,%u,%u,", line->number, block, number++);
            if (tally.hit)
                fprintf(stream, "%" PRIu64 "\n", plain_count(edge->state, edge->count));
            else
                fputs("-\n", stream);
        }
        block += number > 0;
    }
}

static void write_branches(FILE *stream, const struct covered_file *file)
{
    if (!tally_watched(file->branch_tally))
        return;
    slice_each(line, file->lines)
        write_branches_of(stream, line);
    fprintf(stream, "BRF:%zu\nBRH:%zu\n", tally_watched(file->branch_tally),
            file->branch_tally.hit);
}

static void end_record(FILE *stream, struct tally lines)
{
    fprintf(stream, "LF:%zu\nLH:%zu\nend_of_record\n", tally_watched(lines), lines.hit);
}

static void write_file(FILE *stream, const struct covered_file *file)
{
    SCOPED_ARRAY struct group *groups = list_groups(file);
    bool has_lines = tally_watched(file->line_tally);
    if (has_lines) {
        place_groups(groups, file);
        borrow_lines(groups, false);
        borrow_lines(groups, true);
    }
    fprintf(stream, "TN:\nSF:%s\n", file->path);
    write_functions_of(stream, groups);
    write_branches(stream, file);
    struct tally lines = {0};
    slice_each(line, file->lines)
        write_line(stream, &lines, line->number, line->state, line->count);
    /* genhtml drops a file without lines, so the first line of each function stands for it. */
    array_each(group, groups)
        if (!has_lines)
            write_line(stream, &lines, group->line, group->hit ? POINT_HIT : POINT_NOT_HIT,
                       group->calls);
    end_record(stream, lines);
}

/* A test's records have only the lines that it ran. lcov wants its name in word characters. */
static void write_test(FILE *stream, const struct coverage *coverage, const char *test,
                       const uint32_t *indexes)
{
    SCOPED_MEMORY char *name = string_copy(test);
    for (char *at = name; *at; at++)
        *at = isalnum((unsigned char)*at) ? *at : '_';
    struct tally lines = {0};
    array_each(index, indexes) {
        const struct covered_line *line = &coverage->lines[*index];
        if (!lines.hit)
            fprintf(stream, "TN:%s\nSF:%s\n", name, coverage->files[line->file].path);
        write_line(stream, &lines, line->number, POINT_HIT, COUNT_UNKNOWN);
        if (index == &arrlast(indexes) || coverage->lines[index[1]].file != line->file)
            end_record(stream, take(lines, (struct tally){0}));
    }
}

int write_lcov(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    array_each(file, coverage->files)
        if (file_has_watched_source(file))
            write_file(stream, file);
    SCOPED(span_index_deinit) struct span_index index = span_index_make(coverage);
    for (uint32_t test = 0; test < arrlenu(index.names); test++) {
        SCOPED_ARRAY uint32_t *lines = span_index_items_of(&index, index.lines, test);
        write_test(stream, coverage, index.names[test], lines);
    }
    return 0;
}
