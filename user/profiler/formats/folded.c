/* The folded format: "process;outer;inner VALUE", in samples, or in microseconds for waits. */
#include <inttypes.h>

#include "base/memory.h"
#include "user/profiler/call_tree.h"
#include "user/profiler/formats/profile_formats.h"

enum {
    MICROSECOND = 1000,
};

void profile_write_folded(const struct profile *profile, FILE *stream)
{
    SCOPED(call_tree_deinit) struct call_tree tree;
    call_tree_init(&tree, profile);
    SCOPED_ARRAY char *line = NULL;
    SCOPED_ARRAY size_t *lengths = NULL; /* of the line, for each depth */
    array_each(node, tree.nodes) {
        size_t length = node->depth ? lengths[node->depth - 1] : 0;
        arrsetlen(line, length);
        if (node->depth)
            arrput(line, ';');
        for (const char *name = tree.functions[node->function].name; *name; name++)
            arrput(line, *name == ';' ? ':' : *name);
        arrsetlen(lengths, node->depth + 1);
        arrlast(lengths) = arrlenu(line);
        uint64_t value = profile->settings.is_off_cpu
                             ? (uint64_t)(node->self.weight + MICROSECOND - 1) / MICROSECOND
                             : node->self.count;
        if (value)
            fprintf(stream, "%.*s %" PRIu64 "\n", (int)arrlenu(line), line ?: "", value);
    }
}
