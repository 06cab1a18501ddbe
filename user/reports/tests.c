/* The list of tests, with how much each ran. */
#include "user/reports/formats.h"
#include "user/reports/span_index.h"

int write_tests(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    SCOPED(span_index_deinit) struct span_index index = span_index_make(coverage);
    fputs("  Lines  Functions  Test\n", stream);
    for (uint32_t test = 0; test < arrlenu(index.names); test++) {
        SCOPED_ARRAY uint32_t *lines = span_index_items_of(&index, index.lines, test);
        SCOPED_ARRAY uint32_t *functions = span_index_items_of(&index, index.functions, test);
        fprintf(stream, "%7zu  %9zu  %s\n", arrlenu(lines), arrlenu(functions), index.names[test]);
    }
    return 0;
}
