/* Builds the view of a recording, step by step, and adds up its totals. */
#include "user/reports/steps.h"

static void count(struct coverage *coverage)
{
    for (size_t index = arrlenu(coverage->lines); index-- > 0;) {
        struct covered_line *line = &coverage->lines[index];
        struct covered_function *function = &coverage->functions[line->function];
        line->next = take(function->first_owned, index);
        tally_count(&function->lines, line->state);
        if (function_encloses(function, line) && line->number > function->last_line)
            function->last_line = line->number;
        tally_count(&coverage->files[line->file].line_tally, line->state);
        struct tally branches = edges_tally(line->edges);
        tally_add(&function->branches, branches);
        tally_add(&coverage->files[line->file].branch_tally, branches);
        coverage->has_counts |= line->count != COUNT_UNKNOWN;
    }
    array_each(function, coverage->functions) {
        tally_count(&coverage->files[function->file].function_tally, function->state);
        coverage->has_counts |= function->count != COUNT_UNKNOWN;
    }
    array_each(file, coverage->files) {
        tally_add(&coverage->line_tally, file->line_tally);
        tally_add(&coverage->function_tally, file->function_tally);
        tally_add(&coverage->branch_tally, file->branch_tally);
    }
}

int coverage_init(struct coverage *coverage, const struct recording *recording,
                  const struct coverage_options *options, struct error *error)
{
    *coverage = (struct coverage){.recording = recording};
    if (coverage_gather_points(coverage, options->tests, error) ||
        coverage_gather_files(coverage, options, error))
        return -1;
    coverage_gather_functions(coverage);
    coverage_gather_lines(coverage);
    coverage_gather_branches(coverage);
    coverage_settle_files(coverage);
    count(coverage);
    return 0;
}

const struct covered_file **coverage_sorted_files(const struct coverage *coverage,
                                                  int (*compare)(const void *, const void *))
{
    const struct covered_file **files = NULL;
    array_each(file, coverage->files)
        arrput(files, file);
    array_sort(files, compare);
    return files;
}

const struct covered_line *coverage_busiest_line(const struct coverage *coverage)
{
    const struct covered_line *busiest = NULL;
    array_each(line, coverage->lines)
        if (count_value(line->count) > (busiest ? count_value(busiest->count) : 0))
            busiest = line;
    return busiest;
}

void coverage_deinit(struct coverage *coverage)
{
    array_each(module, coverage->modules) {
        free(module->path);
        free(module->states);
        free(module->partial);
        free(module->edge_states);
        free(module->edge_counts);
        arrfree(module->counts);
        arrfree(module->calls);
        free(module->files);
        free(module->functions);
        free(module->lines);
    }
    array_each(file, coverage->files) {
        free(file->location);
        free(file->path);
        arrfree(file->excluded);
        arrfree(file->excluded_branches);
    }
    array_each(function, coverage->functions) {
        free(function->name);
        free(function->title);
    }
    arrfree(coverage->modules);
    arrfree(coverage->module_indexes);
    arrfree(coverage->files);
    arrfree(coverage->functions);
    arrfree(coverage->lines);
    arrfree(coverage->edges);
    free(coverage->chosen_spans);
    free(coverage->root);
}

void coverage_options_deinit(struct coverage_options *options)
{
    arrfree(options->path_maps);
    arrfree(options->includes);
    arrfree(options->excludes);
    arrfree(options->tests);
}
