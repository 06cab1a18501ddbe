/*
 * A hidden sequence point does not mark a branch as the compiler's: a debug build hides the jump of
 * every if. So branches count for the line before them, except in the patterns that this file
 * knows.
 */
#include "user/runtimes/branches.h"

#include "base/memory.h"
#include "base/text.h"

/* MoveNext begins by copying its state into a local. */
static uint16_t find_state_load(const struct cil_body *body)
{
    struct cil_instruction first, second, third;
    if (!cil_decode(body, 0, &first) || !cil_decode(body, first.end, &second) ||
        !cil_decode(body, second.end, &third) || first.opcode != CIL_LDARG_0 ||
        second.opcode != CIL_LDFLD || third.opcode < CIL_STLOC_0 || third.opcode > CIL_STLOC_3)
        return 0;
    return third.opcode - CIL_STLOC_0 + CIL_LDLOC_0;
}

void branch_judge_init(struct branch_judge *judge, const struct metadata *metadata,
                       struct cil_body body, bool is_state_machine)
{
    size_t size = reader_left(&body.code);
    *judge = (struct branch_judge){metadata, is_state_machine,
                                   is_state_machine ? find_state_load(&body) : 0,
                                   .starts_handler = memory_allocate(size, sizeof(bool))};
    for (struct cil_clause clause; cil_next_clause(&body, &clause);) {
        if (clause.handler_offset < size)
            judge->starts_handler[clause.handler_offset] = true;
        if ((clause.kind & CIL_CLAUSE_FILTER) && clause.detail < size)
            judge->starts_handler[clause.detail] = true;
    }
}

void branch_judge_deinit(struct branch_judge *judge)
{
    free(judge->starts_handler);
}

static const char *member_of(const struct branch_judge *judge, struct cil_instruction instruction,
                             enum cil_opcode opcode, enum cil_opcode other)
{
    if (instruction.opcode != opcode && instruction.opcode != other)
        return "";
    return metadata_member_name(judge->metadata, reader_u32(&instruction.operand));
}

/* "<>9__0_0" holds a lambda's delegate, and "<0>__Method" a method's. */
static bool tests_delegate_cache(const struct branch_judge *judge)
{
    const char *field = member_of(judge, judge->previous[1], CIL_LDFLD, CIL_LDSFLD);
    return judge->previous[0].opcode == CIL_DUP && *field == '<' &&
           (text_starts_with(field, "<>9__") || (field[1] >= '0' && field[1] <= '9'));
}

/* Whether an awaited task was done at once is a matter of timing. */
static bool tests_machine(const struct branch_judge *judge)
{
    const char *called = member_of(judge, judge->previous[0], CIL_CALL, CIL_CALLVIRT);
    const char *field = member_of(judge, judge->previous[0], CIL_LDFLD, CIL_LDFLD);
    return judge->tests_state || strcmp(field, "<>w__disposeMode") == 0 ||
           (strcmp(called, "get_IsCompleted") == 0 && judge->previous[1].opcode == CIL_LDLOCA_S);
}

bool branch_judge_next(struct branch_judge *judge, const struct cil_instruction *instruction,
                       bool starts_line)
{
    /* The clean-up of using, lock and foreach is a handler with no line of its own. */
    judge->is_in_new_handler =
        !starts_line && (judge->is_in_new_handler || judge->starts_handler[instruction->offset]);
    bool is_written = cil_is_conditional(instruction) && !judge->is_in_new_handler &&
                      !tests_delegate_cache(judge) &&
                      !(judge->is_state_machine && tests_machine(judge));

    uint16_t opcode = instruction->opcode;
    bool is_arithmetic = (opcode >= CIL_LDC_I4_M1 && opcode <= CIL_LDC_I4) || opcode == CIL_SUB;
    judge->tests_state =
        (judge->state_load && opcode == judge->state_load) || (judge->tests_state && is_arithmetic);
    judge->previous[1] = take(judge->previous[0], *instruction);
    return is_written;
}
