/*
 * What a recording says about files, functions and lines. Every report is written from this one
 * view, which is why they agree. All its strings are printable UTF-8, except `location`.
 */
#pragma once

#include <string.h>

#include "user/reports/patch.h"
#include "user/reports/source.h"
#include "user/store/recording.h"

struct tally {
    size_t hit, missed, unobserved;
};

/* One way out of a branch. A new branch starts at each edge with path 0. */
struct covered_edge {
    uint64_t count;
    uint32_t path;
    uint32_t target_line; /* where it leads in the same file, or 0 */
    uint8_t state;
};

/* The edges of a line, or of one of its branches. */
struct edges {
    struct covered_edge *begin, *end;
};

/* Here and in edges and functions, `count` is as in counts.h, and COUNT_UNKNOWN without counts. */
struct covered_line {
    uint64_t count;
    struct edges edges;
    uint32_t file;
    uint32_t number;
    uint32_t function; /* the one that owns it; one that encloses it, if any has code there */
    uint32_t next;     /* the next line of that function, or LAYOUT_NONE */
    uint8_t state;
    bool partial;              /* some of its code was not watched, or not in every run */
    bool ran_without_branches; /* it may have run where no branch was watched */
};

struct covered_function {
    char *name; /* the linkage name, made unique in its file */
    char *title;
    uint32_t file;
    uint32_t line;        /* 0 in a file that stands for a module */
    uint32_t last_line;   /* the last that it owns and encloses, or `line` */
    uint32_t limit;       /* the line of the next function that is not nested in it */
    uint32_t first_owned; /* index of its first line, or LAYOUT_NONE */
    uint32_t module;      /* the first that holds it */
    uint8_t state;
    bool ran_without_lines; /* it may have run where only functions were watched */
    uint64_t size;          /* bytes of code, with what is inlined into it */
    uint64_t count;         /* of its calls */
    struct tally lines, branches;
    const struct recorded_stack *stack; /* or NULL */
};

struct covered_file {
    char *location;   /* where its text is looked for */
    char *path;       /* unique: further versions at one location end in "@" and a number */
    const char *name; /* `path`, from the root if it lies below it */
    bool is_module;   /* stands for the functions of a module that have no source file */

    const struct layout_file *version;
    const char *origin; /* tells versions apart when there is no checksum */
    enum source_status status;
    struct line_range *excluded, *excluded_branches;
    const struct patch_file *change; /* with a patch: how it changes this file, or NULL */
    struct {
        struct covered_line *begin, *end;
    } lines;
    struct {
        struct covered_function *begin, *end;
    } functions;
    struct tally line_tally, function_tally, branch_tally; /* the last counts edges */
};

/* How a module maps to the view. An index is LAYOUT_NONE for what is left out. */
struct covered_module {
    const struct recorded_module *recorded;
    char *path;
    uint8_t *states;  /* for each point, given the chosen spans and the other runs of the build */
    uint8_t *partial; /* for each point */
    /* Like `states`; but tests have neither edges nor counts, so with chosen spans all are NULL. */
    uint8_t *edge_states;
    uint64_t *edge_counts;
    uint64_t *counts, *calls; /* stb_ds arrays, NULL without counts */
    uint32_t *files;          /* for each of the layout's files, and last the module's own */
    uint32_t *functions;      /* for each method */
    uint32_t *lines;          /* for each point */
};

/* stb_ds arrays. Files are in order of path, functions and lines in order of file and line. */
struct coverage {
    const struct recording *recording;
    char *root;                     /* a folder, without a trailing slash */
    struct covered_module *modules; /* in an order that does not depend on the order of merging */
    uint32_t *module_indexes;       /* for each of the recording's modules, its place above */
    uint64_t *chosen_spans; /* a mask for each group of spans; NULL for the whole recording */
    struct covered_file *files;
    struct covered_function *functions;
    struct covered_line *lines;
    struct covered_edge *edges;
    struct tally line_tally, function_tally, branch_tally;
    bool has_counts;
    bool is_patch; /* only the lines that a patch changes are in the view */
};

/* The lists are stb_ds arrays of borrowed strings. */
struct coverage_options {
    bool reads_sources; /* compare them with the recording */
    bool obeys_markers; /* and leave out the lines that they exclude */
    const char *source_root;
    char **path_maps;            /* "OLD=NEW" */
    char **includes, **excludes; /* globs for files */
    char **tests;                /* names or globs: only what these spans ran is hit */
    bool keeps_patch_only;       /* keep only the lines that `patch` adds */
    const struct patch_file *patch;
};

void coverage_options_deinit(struct coverage_options *options);

/* Borrows `recording` and the patch. The caller deinitialises `coverage`, on failure too. */
int coverage_init(struct coverage *coverage, const struct recording *recording,
                  const struct coverage_options *options, struct error *error);
void coverage_deinit(struct coverage *coverage);

/*
 * Finds the location of the file that a person or a patch calls `name`: a whole path, or the end
 * of one. `*location` is NULL if there is none, and several are an error.
 */
int coverage_find(const struct coverage *coverage, const char *name, const char **location,
                  struct error *error);

/* The same for a path in a diff, whose first folder may be git's "a/" or "b/". */
int coverage_find_patched(const struct coverage *coverage, const char *name, const char **location,
                          struct error *error);

struct versions {
    struct covered_file *begin, *end;
};

/* The files at a location; none for NULL. */
struct versions coverage_versions(const struct coverage *coverage, const char *location);

/* Of the versions at a location that coverage_find() gave, the best fit for the text there. */
const struct covered_file *coverage_file_at(const struct coverage *coverage, const char *location);

/* An stb_ds array of pointers to the files; `compare` gets pointers to such pointers. */
const struct covered_file **coverage_sorted_files(const struct coverage *coverage,
                                                  int (*compare)(const void *, const void *));

/* The line with the highest count, or NULL if none was counted. */
const struct covered_line *coverage_busiest_line(const struct coverage *coverage);

static inline struct covered_module *coverage_module_of(const struct coverage *coverage,
                                                        const struct span_run *run)
{
    return &coverage->modules[coverage->module_indexes[span_run_module(run)]];
}

/* Points `item` at each of a file's lines or functions. */
#define slice_each(item, slice)                                                                    \
    for (__typeof__(*(slice).begin) /* NOLINT(bugprone-macro-parentheses) */ *item =               \
             (slice).begin;                                                                        \
         (item) != (slice).end; (item)++)

/* Optimised code can give a function stray lines from elsewhere, which it does not enclose. */
static inline bool function_encloses(const struct covered_function *function,
                                     const struct covered_line *line)
{
    return function->file == line->file && function->line <= line->number &&
           line->number <= function->limit;
}

/* Points `line` at each of the lines that a function owns. */
#define owned_each(line, coverage, function)                                                       \
    for (const struct covered_line /* NOLINT(bugprone-macro-parentheses) */ *line =                \
             coverage_line(coverage, (function)->first_owned);                                     \
         (line); (line) = coverage_line(coverage, (line)->next))

static inline const struct covered_line *coverage_line(const struct coverage *coverage,
                                                       uint32_t index)
{
    return index == LAYOUT_NONE ? NULL : &coverage->lines[index];
}

static inline void tally_count(struct tally *tally, enum point_state state)
{
    tally->hit += state == POINT_HIT;
    tally->missed += state == POINT_NOT_HIT;
    tally->unobserved += state_is_unobserved(state);
}

static inline void tally_add(struct tally *tally, struct tally added)
{
    tally->hit += added.hit;
    tally->missed += added.missed;
    tally->unobserved += added.unobserved;
}

static inline struct tally edges_tally(struct edges edges)
{
    struct tally tally = {0};
    slice_each(edge, edges)
        tally_count(&tally, edge->state);
    return tally;
}

/* The branch that starts at `begin`; an empty one at `end`. */
static inline struct edges branch_at(struct covered_edge *begin, const struct covered_edge *end)
{
    struct edges branch = {begin, begin};
    while (branch.end != end && (branch.end == begin || branch.end->path))
        branch.end++;
    return branch;
}

/* Sets `branch` to the edges of each of a line's branches. */
#define branch_each(branch, line)                                                                  \
    for (struct edges branch = branch_at((line)->edges.begin, (line)->edges.end);                  \
         (branch).begin != (branch).end; (branch) = branch_at((branch).end, (line)->edges.end))

/* What formats that only have a number give: the count, but never 0 for a hit. */
static inline uint64_t plain_count(enum point_state state, uint64_t count)
{
    return state == POINT_HIT ? count_value(count) ?: 1 : 0;
}

/* What formats without a third state give as their total. */
static inline size_t tally_watched(struct tally tally)
{
    return tally.hit + tally.missed;
}

static inline bool file_has_watched_source(const struct covered_file *file)
{
    return !file->is_module &&
           (tally_watched(file->line_tally) || tally_watched(file->function_tally));
}

/* Whether a file is not the first choice among the versions at its location. */
static inline bool file_is_further_version(const struct covered_file *file)
{
    return strlen(file->path) > strlen(file->location);
}

static inline size_t tally_total(struct tally tally)
{
    return tally_watched(tally) + tally.unobserved;
}

/* Of what was watched. Rounded down to a tenth, so that 100 means all; 0 if nothing was. */
static inline double tally_percent(struct tally tally)
{
    size_t tenths = tally.hit ? tally.hit * 1000 / tally_watched(tally) : 0;
    return (double)tenths / 10;
}
