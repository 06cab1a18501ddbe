/* The top format: the functions that took the most time, by themselves and with their callees. */
#include "base/clock.h"
#include "base/search.h"
#include "user/profiler/call_tree.h"
#include "user/profiler/formats/profile_formats.h"

enum {
    ROW_LIMIT = 25,
    MODULE_WIDTH = 20,
};

struct row {
    const struct call_function *function;
    int64_t self, total;
    uint32_t open_calls; /* on the way to the node at hand */
    bool is_label;
};

/* A recursive function gets the time of its outermost call only. */
static struct row *add_up(const struct call_tree *tree)
{
    struct row *rows = NULL;
    array_each(function, tree->functions)
        arrput(rows, (struct row){.function = function});
    SCOPED_ARRAY uint32_t *path = NULL;
    array_each(node, tree->nodes) {
        while (arrlenu(path) > node->depth)
            rows[arrpop(path)].open_calls--;
        arrput(path, node->function);
        struct row *row = &rows[node->function];
        row->self += node->self.weight;
        row->total += row->open_calls++ ? 0 : node->total.weight;
        row->is_label = node->kind == CALL_LABEL;
    }
    return rows;
}

static int compare_by_total(const void *first, const void *second)
{
    const struct row *left = first, *right = second;
    return ORDER(right->total, left->total) ?: ORDER(left->function, right->function);
}

static int compare_by_self(const void *first, const void *second)
{
    const struct row *left = first, *right = second;
    return ORDER(right->self, left->self) ?: compare_by_total(first, second);
}

static bool has_self_time(const struct row *row)
{
    return row->self;
}

static bool is_caller(const struct row *row)
{
    return !row->is_label && row->self < row->total;
}

static bool is_label(const struct row *row)
{
    return row->is_label;
}

static void write_rows(const struct profile *profile, const struct row *rows, const char *heading,
                       bool (*is_shown)(const struct row *row), FILE *stream)
{
    double whole = (double)profile->total.weight / 100;
    size_t count = 0;
    array_each(row, rows) {
        if (!is_shown(row) || ++count > ROW_LIMIT)
            continue;
        if (count == 1)
            fprintf(stream, "\n%7s %9s %7s %9s  %-*s %s\n", "self", "", "total", "", MODULE_WIDTH,
                    "module", heading);
        fprintf(stream, "%6.2f%% %8.3fs %6.2f%% %8.3fs  %-*s %s\n", (double)row->self / whole,
                (double)row->self / SECOND, (double)row->total / whole, (double)row->total / SECOND,
                MODULE_WIDTH, basename(row->function->module), row->function->name);
    }
    if (count > ROW_LIMIT)
        fprintf(stream, "%36s(%zu more)\n", "", count - ROW_LIMIT);
}

void profile_write_top(const struct profile *profile, FILE *stream)
{
    SCOPED_MEMORY char *description = profile_describe(profile);
    fprintf(stream, "%s\n", description);
    SCOPED(call_tree_deinit) struct call_tree tree;
    call_tree_init(&tree, profile);
    SCOPED_ARRAY struct row *rows = add_up(&tree);
    array_sort(rows, compare_by_self);
    write_rows(profile, rows, "function, by self time", has_self_time, stream);
    array_sort(rows, compare_by_total);
    write_rows(profile, rows, "caller, by total time", is_caller, stream);
    if (profile->settings.by_thread)
        write_rows(profile, rows, "process or thread", is_label, stream);
}
