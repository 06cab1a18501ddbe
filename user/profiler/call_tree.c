/* Builds the call tree: merges stacks from the outermost frame in, then lays the nodes out. */
#include "user/profiler/call_tree.h"

#include "base/search.h"
#include "base/text.h"

struct branch {
    struct call_node node;
    uint32_t *children;
};

struct edge {
    uint32_t parent, function;
};

struct builder {
    struct call_tree *tree;
    struct branch *branches; /* the first is above the processes */
    struct {
        struct call_function key; /* the strings are interned, so pointers compare */
        uint32_t value;
    } * functions;
    struct {
        struct edge key;
        uint32_t value;
    } * edges;
    struct {
        char *key;
    } * labels;
};

/* Moves `at` to its child for a function, and credits the child with the stack. */
static void descend(struct builder *builder, uint32_t *at, struct call_function function,
                    enum call_kind kind, const struct profile_stack *stack)
{
    if (hmgeti(builder->functions, function) < 0) {
        hmput(builder->functions, function, arrlenu(builder->tree->functions));
        arrput(builder->tree->functions, function);
    }
    struct edge edge = {*at, hmget(builder->functions, function)};
    *at = hmget(builder->edges, edge);
    if (!*at) {
        *at = arrlenu(builder->branches);
        hmput(builder->edges, edge, *at);
        arrput(builder->branches[edge.parent].children, *at);
        arrput(builder->branches, ((struct branch){.node = {edge.function, .kind = kind}}));
    }
    profile_total_add(&builder->branches[*at].node.total, stack->total);
}

static struct call_function make_label(struct builder *builder, const char *name, pid_t id)
{
    SCOPED_MEMORY char *raw = id ? string_format("%s %d", name, id) : string_copy(name);
    SCOPED_MEMORY char *text = text_printable(raw);
    if (shgeti(builder->labels, text) < 0) {
        arrput(builder->tree->labels, string_copy(text));
        shputs(builder->labels, (__typeof__(*builder->labels)){arrlast(builder->tree->labels)});
    }
    return (struct call_function){shgetp(builder->labels, text)->key, ""};
}

static void add_stack(struct builder *builder, const struct profile_stack *stack, bool by_thread)
{
    const struct profiler_thread *thread = &stack->thread;
    uint32_t at = 0;
    descend(builder, &at, make_label(builder, thread->process_name, by_thread ? thread->pid : 0),
            CALL_LABEL, stack);
    if (by_thread)
        descend(builder, &at, make_label(builder, thread->name, thread->tid), CALL_LABEL, stack);
    if (stack->is_cut)
        descend(builder, &at, make_label(builder, PROFILE_CUT, 0), CALL_CUT, stack);
    for (size_t outer = arrlenu(stack->locations); outer-- > 0;) {
        const struct profiler_location *location = stack->locations[outer];
        for (size_t inner = arrlenu(location->frames); inner-- > 0;)
            descend(builder, &at,
                    (struct call_function){location->frames[inner].function, location->module},
                    inner + 1 < arrlenu(location->frames) ? CALL_INLINED
                                                          : (enum call_kind)location->code,
                    stack);
    }
    profile_total_add(&builder->branches[at].node.self, stack->total);
}

static int compare_descending(const void *first, const void *second, void *context)
{
    const struct builder *builder = context;
    const struct call_function *functions = builder->tree->functions;
    const struct call_function *left =
        &functions[builder->branches[*(const uint32_t *)first].node.function];
    const struct call_function *right =
        &functions[builder->branches[*(const uint32_t *)second].node.function];
    return strcmp(right->name, left->name) ?: strcmp(right->module, left->module);
}

static void lay_out(struct builder *builder)
{
    SCOPED_ARRAY uint32_t *pending = NULL;
    arrput(pending, 0);
    while (arrlenu(pending)) {
        uint32_t at = arrpop(pending);
        struct branch *branch = &builder->branches[at];
        if (at)
            arrput(builder->tree->nodes, branch->node);
        if (branch->children)
            qsort_r(branch->children, arrlenu(branch->children), sizeof(*branch->children),
                    compare_descending, builder);
        array_each(child, branch->children) {
            builder->branches[*child].node.depth = at ? branch->node.depth + 1 : 0;
            arrput(pending, *child);
        }
        arrfree(branch->children);
    }
}

void call_tree_init(struct call_tree *tree, const struct profile *profile)
{
    *tree = (struct call_tree){0};
    struct builder builder = {.tree = tree};
    arrput(builder.branches, (struct branch){0});
    array_each(stack, profile->stacks)
        add_stack(&builder, stack, profile->settings.by_thread);
    lay_out(&builder);
    arrfree(builder.branches);
    hmfree(builder.functions);
    hmfree(builder.edges);
    shfree(builder.labels);
}

void call_tree_deinit(struct call_tree *tree)
{
    arrfree(tree->functions);
    arrfree(tree->nodes);
    strings_free(take(tree->labels, NULL));
}
