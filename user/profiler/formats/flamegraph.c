/* The flamegraph format: one HTML page that holds the call tree as JSON, and draws it. */
#include <inttypes.h>
#include <jansson.h>

#include "base/embed.h"
#include "base/memory.h"
#include "user/profiler/call_tree.h"
#include "user/profiler/formats/profile_formats.h"

EMBED(flamegraph_page, "user/profiler/formats/flamegraph.html");
EMBED(flamegraph_script, "user/profiler/formats/flamegraph.js");

static json_t *describe(const struct profile *profile, const struct call_tree *tree)
{
    json_t *functions = json_array(), *nodes = json_array();
    array_each(function, tree->functions)
        json_array_append_new(functions,
                              json_pack("[ss]", function->name, basename(function->module)));
    array_each(node, tree->nodes)
        json_array_append_new(nodes, json_pack("[iiiII]", node->depth, node->function, node->kind,
                                               (json_int_t)node->total.count,
                                               (json_int_t)node->total.weight));
    SCOPED_MEMORY char *summary = profile_describe(profile);
    return json_pack("{ss sb sI so so}", "summary", summary, "offCpu", profile->settings.is_off_cpu,
                     "dropped", (json_int_t)profile->interval.dropped, "functions", functions,
                     "nodes", nodes);
}

/* In JSON a "<" can only be part of a string. Escaped, it cannot end the script element. */
static int write_escaped(const char *text, size_t size, void *stream)
{
    for (size_t index = 0; index < size; index++)
        if (text[index] == '<')
            fputs("\\u003c", stream);
        else
            putc_unlocked(text[index], stream);
    return 0;
}

void profile_write_flamegraph(const struct profile *profile, FILE *stream)
{
    SCOPED(call_tree_deinit) struct call_tree tree;
    call_tree_init(&tree, profile);
    json_auto_t *data = describe(profile, &tree);
    fprintf(stream, "%s<script id=\"profile\" type=\"application/json\">", flamegraph_page);
    json_dump_callback(data, write_escaped, stream, JSON_COMPACT);
    fprintf(stream, "</script>\n<script>\n%s</script>\n", flamegraph_script);
}
