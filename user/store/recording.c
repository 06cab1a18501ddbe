/* A recording in memory. */
#include "user/store/recording.h"

#include <string.h>

#include "base/search.h"

void recorded_stack_deinit(struct recorded_stack *stack)
{
    array_each(frame, stack->frames) {
        free(frame->function);
        free(frame->file);
    }
    arrfree(stack->frames);
}

void recorded_module_deinit(struct recorded_module *module)
{
    free(module->path);
    free(module->identity);
    free(module->origin);
    layout_deinit(&module->layout);
    arrfree(module->states);
    arrfree(module->edge_states);
    arrfree(module->counts);
    arrfree(module->edge_counts);
    arrfree(module->calls);
    arrfree(module->partial);
    array_each(stack, module->stacks)
        recorded_stack_deinit(stack);
    arrfree(module->stacks);
    *module = (struct recorded_module){0};
}

void recording_deinit(struct recording *recording)
{
    array_each(module, recording->modules)
        recorded_module_deinit(module);
    arrfree(recording->modules);
    array_each(process, recording->processes) {
        free(process->host);
        free(process->name);
    }
    arrfree(recording->processes);
    gaps_free(&recording->gaps);
    strings_free(recording->notes);
    span_set_deinit(&recording->spans);
    *recording = (struct recording){0};
}

int recorded_stack_compare(const struct recorded_stack *one, const struct recorded_stack *other)
{
    int order = one->cut - other->cut ?: ORDER(arrlenu(one->frames), arrlenu(other->frames));
    for (size_t index = 0; !order && index < arrlenu(one->frames); index++) {
        const struct recorded_frame *left = &one->frames[index];
        const struct recorded_frame *right = &other->frames[index];
        order = strcmp(left->function, right->function)
                    ?: strcmp(left->file ?: "", right->file ?: "")
                           ?: ORDER(left->line, right->line);
    }
    return order;
}

uint8_t *method_states(const struct layout *layout, const uint8_t *point_states)
{
    SCOPED_MEMORY uint8_t *scopes = memory_allocate(arrlenu(layout->scopes), 1);
    array_each(point, layout->points)
        scopes[point->scope] =
            state_join(scopes[point->scope], point_states[point - layout->points]);
    uint8_t *methods = memory_allocate(arrlenu(layout->methods), 1);
    for (size_t index = arrlenu(layout->scopes); index-- > 0;) {
        const struct layout_scope *scope = &layout->scopes[index];
        methods[scope->method] = state_join(methods[scope->method], scopes[index]);
        if (scope->parent != LAYOUT_NONE)
            scopes[scope->parent] = state_join(scopes[scope->parent], scopes[index]);
    }
    return methods;
}
