/* Runs call frame instructions. libdw's interpreter starts afresh for each row, which is slow. */
#include "symbolize/cfi.h"

#include <dwarf.h>

#include "base/memory.h"

enum {
    SAVED_STATE_LIMIT = 16,
    OPERAND_MASK = 0x3f,
    WORD = 8,
    RETURN_SLOT = -1,
};

enum place_kind {
    PLACE_UNCHANGED,
    PLACE_SLOT, /* at CFA + value */
    PLACE_REGISTER,
    PLACE_AT_BP,
    PLACE_UNDEFINED,
    PLACE_OTHER,
};

/* Where the caller's value of a register is. */
struct place {
    enum place_kind kind;
    int64_t value;
};

enum tracked {
    TRACKED_BP,
    TRACKED_BX,
    TRACKED_IP,
    TRACKED_OTHER,
    TRACKED_COUNT,
};

struct state {
    enum unwind_rule rule;
    uint64_t base;
    int64_t offset;
    struct place places[TRACKED_COUNT];
};

struct machine {
    const struct cfi_function *function;
    struct unwind_row **rows;
    struct reader code;
    uint64_t position; /* from the function's start */
    struct state state, initial;
    struct state *saved;
    size_t saved_count;
};

static enum tracked tracked_of(uint64_t number)
{
    return number == UNWIND_BP   ? TRACKED_BP
           : number == UNWIND_BX ? TRACKED_BX
           : number == UNWIND_IP ? TRACKED_IP
                                 : TRACKED_OTHER;
}

static int8_t slot_of(struct place place)
{
    if (place.kind == PLACE_UNCHANGED)
        return UNWIND_SLOT_UNCHANGED;
    if (place.kind == PLACE_AT_BP)
        return UNWIND_SLOT_AT_BP;
    bool fits = place.value < 0 && place.value >= INT8_MIN * WORD && place.value % WORD == 0;
    return place.kind == PLACE_SLOT && fits ? place.value / WORD : UNWIND_SLOT_LOST;
}

static struct unwind_row row_of(const struct state *state)
{
    struct unwind_row row = {.rule = state->rule,
                             .base = state->base,
                             .offset = state->offset,
                             .bp_slot = slot_of(state->places[TRACKED_BP]),
                             .bx_slot = slot_of(state->places[TRACKED_BX])};
    struct place returns = state->places[TRACKED_IP];
    if (returns.kind == PLACE_UNDEFINED)
        return (struct unwind_row){.rule = UNWIND_OUTERMOST};
    if (state->base >= UNWIND_IP || row.offset != state->offset)
        return (struct unwind_row){.rule = UNWIND_UNSUPPORTED};
    if (returns.kind == PLACE_REGISTER && (uint64_t)returns.value < UNWIND_IP &&
        row.rule == UNWIND_OFFSET && row.base == UNWIND_SP) {
        row.rule = UNWIND_RETURN_IN_REGISTER;
        row.base = returns.value;
    } else if (slot_of(returns) != RETURN_SLOT) {
        return (struct unwind_row){.rule = UNWIND_UNSUPPORTED};
    }
    return row;
}

/* Ends the current row `distance` bytes further on. */
static void advance(struct machine *machine, uint64_t distance)
{
    uint64_t left = machine->function->size - machine->position;
    if (!distance || !left)
        return;
    struct unwind_row row = row_of(&machine->state);
    row.start = machine->function->start + machine->position;
    arrput(*machine->rows, row);
    machine->position += distance < left ? distance : left;
}

static void advance_scaled(struct machine *machine, uint64_t count)
{
    advance(machine, count * machine->function->common->code_alignment_factor);
}

static int64_t scaled(const struct machine *machine, uint64_t count)
{
    return (int64_t)(count * (uint64_t)machine->function->common->data_alignment_factor);
}

static bool accept(struct reader *reader, const uint8_t *bytes, size_t size)
{
    return reader_left(reader) >= size && memcmp(reader->at, bytes, size) == 0 &&
           reader_bytes(reader, size);
}

#define ACCEPT(reader, ...)                                                                        \
    accept(reader, (const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

/* Recognises the few expressions that compilers, linkers and common assembly code write. */
static void define_by_expression(struct state *state, struct reader expression)
{
    state->base = (uint8_t)(reader_u8(&expression) - DW_OP_breg0);
    state->offset = reader_sleb(&expression);
    state->rule = UNWIND_UNSUPPORTED;
    if (ACCEPT(&expression, DW_OP_deref, DW_OP_plus_uconst, WORD)) {
        state->rule = UNWIND_INDIRECT_PLUS_8;
    } else if (ACCEPT(&expression, DW_OP_deref)) {
        state->rule = UNWIND_INDIRECT;
    } else if (state->base == UNWIND_SP && state->offset == WORD &&
               ACCEPT(&expression, DW_OP_breg16, 0, DW_OP_lit15, DW_OP_and)) {
        state->offset = reader_u8(&expression) - DW_OP_lit0;
        if (ACCEPT(&expression, DW_OP_ge, DW_OP_lit3, DW_OP_shl, DW_OP_plus))
            state->rule = UNWIND_PLT;
    }
    if (reader_left(&expression))
        state->rule = UNWIND_UNSUPPORTED;
}

static struct reader read_block(struct reader *code)
{
    return reader_slice(code, reader_uleb(code));
}

static bool run_cfa_instruction(struct machine *machine, uint8_t operation)
{
    struct reader *code = &machine->code;
    struct state *state = &machine->state;
    if (operation == DW_CFA_def_cfa || operation == DW_CFA_def_cfa_sf ||
        operation == DW_CFA_def_cfa_register) {
        state->rule = UNWIND_OFFSET;
        state->base = reader_uleb(code);
    }
    if (operation == DW_CFA_def_cfa || operation == DW_CFA_def_cfa_offset)
        state->offset = (int64_t)reader_uleb(code);
    else if (operation == DW_CFA_def_cfa_sf || operation == DW_CFA_def_cfa_offset_sf)
        state->offset = scaled(machine, reader_sleb(code));
    else if (operation == DW_CFA_def_cfa_expression)
        define_by_expression(state, read_block(code));
    else
        return operation == DW_CFA_def_cfa_register;
    return true;
}

static struct place read_place(struct machine *machine, uint8_t operation, enum tracked tracked)
{
    struct reader *code = &machine->code;
    switch (operation) {
    case DW_CFA_offset_extended:
        return (struct place){PLACE_SLOT, scaled(machine, reader_uleb(code))};
    case DW_CFA_offset_extended_sf:
        return (struct place){PLACE_SLOT, scaled(machine, reader_sleb(code))};
    case DW_CFA_GNU_negative_offset_extended:
        return (struct place){PLACE_SLOT, scaled(machine, -reader_uleb(code))};
    case DW_CFA_restore_extended:
        return machine->initial.places[tracked];
    case DW_CFA_undefined:
        return (struct place){PLACE_UNDEFINED, 0};
    case DW_CFA_same_value:
        return (struct place){PLACE_UNCHANGED, 0};
    case DW_CFA_register:
        return (struct place){PLACE_REGISTER, (int64_t)reader_uleb(code)};
    case DW_CFA_expression: {
        struct reader expression = read_block(code);
        bool at_bp = ACCEPT(&expression, DW_OP_breg6, 0) && !reader_left(&expression);
        return (struct place){at_bp ? PLACE_AT_BP : PLACE_OTHER, 0};
    }
    case DW_CFA_val_expression:
        read_block(code);
        break;
    case DW_CFA_val_offset:
    case DW_CFA_val_offset_sf:
        reader_uleb(code);
        break;
    default:
        reader_fail(code);
    }
    return (struct place){PLACE_OTHER, 0};
}

static void set_place(struct machine *machine, uint8_t operation, uint64_t number)
{
    enum tracked tracked = tracked_of(number);
    machine->state.places[tracked] = read_place(machine, operation, tracked);
}

static void run_extended_instruction(struct machine *machine, uint8_t operation)
{
    struct reader *code = &machine->code;
    switch (operation) {
    case DW_CFA_nop:
        break;
    case DW_CFA_advance_loc1:
    case DW_CFA_advance_loc2:
    case DW_CFA_advance_loc4:
        advance_scaled(machine, reader_unsigned(code, 1 << (operation - DW_CFA_advance_loc1)));
        break;
    case DW_CFA_remember_state:
        if (machine->saved_count == SAVED_STATE_LIMIT)
            reader_fail(code);
        else
            machine->saved[machine->saved_count++] = machine->state;
        break;
    case DW_CFA_restore_state:
        if (machine->saved_count == 0)
            reader_fail(code);
        else
            machine->state = machine->saved[--machine->saved_count];
        break;
    case DW_CFA_GNU_args_size:
        reader_uleb(code);
        break;
    default:
        if (!run_cfa_instruction(machine, operation))
            set_place(machine, operation, reader_uleb(code));
    }
}

static bool run(struct machine *machine, struct reader code)
{
    machine->code = code;
    while (reader_left(&machine->code)) {
        uint8_t byte = reader_u8(&machine->code);
        uint8_t operation = byte & ~OPERAND_MASK, operand = byte & OPERAND_MASK;
        if (operation == DW_CFA_advance_loc)
            advance_scaled(machine, operand);
        else if (operation == DW_CFA_offset)
            set_place(machine, DW_CFA_offset_extended, operand);
        else if (operation == DW_CFA_restore)
            set_place(machine, DW_CFA_restore_extended, operand);
        else
            run_extended_instruction(machine, operand);
    }
    return !machine->code.failed;
}

void cfi_run(const struct cfi_function *function, struct unwind_row **rows)
{
    const Dwarf_CIE *common = function->common;
    if (strchr(common->augmentation, 'S')) {
        arrput(*rows, ((struct unwind_row){.start = function->start, .rule = UNWIND_SIGNAL}));
        return;
    }
    struct state saved[SAVED_STATE_LIMIT];
    struct machine machine = {
        .function = function, .rows = rows, .state.rule = UNWIND_UNSUPPORTED, .saved = saved};
    size_t size = common->initial_instructions_end - common->initial_instructions;
    bool understood = run(&machine, reader_make(common->initial_instructions, size));
    machine.initial = machine.state;
    if (!understood || !run(&machine, function->instructions))
        machine.state = (struct state){.rule = UNWIND_UNSUPPORTED};
    advance(&machine, function->size);
}
