/* Builds the view of a recording, step by step, and adds up its totals. */
#include "user/reports/steps.h"

static void count(struct coverage *coverage)
{
    array_each(line, coverage->lines) {
        struct covered_function *function = &coverage->functions[line->function];
        tally_count(&function->lines, line->state);
        if (function->file == line->file && line->number > function->last_line)
            function->last_line = line->number;
        tally_count(&coverage->files[line->file].line_tally, line->state);
    }
    array_each(function, coverage->functions)
        tally_count(&coverage->files[function->file].function_tally, function->state);
    array_each(file, coverage->files) {
        tally_add(&coverage->line_tally, file->line_tally);
        tally_add(&coverage->function_tally, file->function_tally);
    }
}

int coverage_init(struct coverage *coverage, const struct recording *recording,
                  const struct coverage_options *options, struct error *error)
{
    *coverage = (struct coverage){.recording = recording, .reads_sources = options->reads_sources};
    if (coverage_gather_points(coverage, options->tests, error) ||
        coverage_gather_files(coverage, options, error))
        return -1;
    coverage_gather_functions(coverage);
    coverage_gather_lines(coverage);
    coverage_settle_files(coverage);
    count(coverage);
    return 0;
}

void coverage_deinit(struct coverage *coverage)
{
    array_each(module, coverage->modules) {
        free(module->path);
        free(module->states);
        free(module->partial);
        free(module->files);
        free(module->functions);
        free(module->lines);
    }
    array_each(file, coverage->files) {
        free(file->location);
        free(file->path);
        arrfree(file->excluded);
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
    free(coverage->chosen_spans);
    free(coverage->root);
}
