/* Tells the branches that a person wrote from those that a compiler added. */
#pragma once

#include "symbolize/assembly.h"

/* Follows the instructions of one method, in order. */
struct branch_judge {
    const struct metadata *metadata;
    bool is_state_machine;
    uint16_t state_load; /* the opcode that loads the machine's copy of its state, or 0 */
    bool tests_state;
    struct cil_instruction previous[2]; /* the last one first */
    bool *starts_handler;               /* by offset */
    bool is_in_new_handler;             /* one has begun since the last line did */
};

void branch_judge_init(struct branch_judge *judge, const struct metadata *metadata,
                       struct cil_body body, bool is_state_machine);
void branch_judge_deinit(struct branch_judge *judge);

/* True for a conditional branch of the source. `starts_line` is for a visible sequence point. */
bool branch_judge_next(struct branch_judge *judge, const struct cil_instruction *instruction,
                       bool starts_line);
