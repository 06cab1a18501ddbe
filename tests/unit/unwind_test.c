/* Unwind tables, against libdw's reading of the same information and against corrupt input. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail
#include <dlfcn.h>
#include <dwarf.h>
#include <fcntl.h>
#include <gnu/libc-version.h>

#include "base/search.h"
#include "symbolize/cfi.h"
#include "symbolize/unwind_table.h"
#include "user/profiler/table_tree.h"

static int open_libc(void **state)
{
    Dl_info libc;
    assert_true(dladdr(gnu_get_libc_version(), &libc));
    SCOPED_DESCRIPTOR int descriptor = open(libc.dli_fname, O_RDONLY);
    struct binary_options options = {.path = libc.dli_fname, .root = -1};
    return binary_open((struct binary **)state, descriptor, &options, &(struct error){0});
}

static int close_libc(void **state)
{
    binary_close(*state);
    return 0;
}

static const struct unwind_row *row_at(const struct unwind_row *rows, uint64_t offset)
{
    return &rows[array_lower_bound(rows, start, offset + 1) - 1];
}

static int slot_by_libdw(Dwarf_Frame *frame, int number)
{
    Dwarf_Op memory[3], *operations;
    size_t count;
    assert_int_equal(dwarf_frame_register(frame, number, memory, &operations, &count), 0);
    bool is_saved = count == 2 && operations[1].atom == DW_OP_plus_uconst;
    return is_saved ? (int)((int64_t)operations[1].number / 8) : UNWIND_SLOT_UNCHANGED;
}

static void compare_with_libdw(const struct unwind_row *row, Dwarf_Frame *frame)
{
    Dwarf_Op *cfa;
    size_t count;
    assert_int_equal(dwarf_frame_cfa(frame, &cfa, &count), 0);
    assert_int_equal(cfa->atom, DW_OP_bregx);
    assert_int_equal(row->base, cfa->number);
    assert_int_equal(row->offset, cfa->number2);
    assert_int_equal(row->bp_slot, slot_by_libdw(frame, UNWIND_BP));
    assert_int_equal(row->bx_slot, slot_by_libdw(frame, UNWIND_BX));
}

static void rows_of_libc_agree_with_libdw(void **state)
{
    struct binary *libc = *state;
    SCOPED_ARRAY struct unwind_row *rows = unwind_table_build(libc);
    Dwarf_CFI *cfi = dwarf_getcfi_elf(binary_elf(libc));
    size_t counts[UNWIND_UNSUPPORTED + 1] = {0};
    for (size_t index = 1; index + 1 < arrlenu(rows); index++) {
        const struct unwind_row *row = &rows[index];
        assert_true(row->start < row[1].start);
        counts[row->rule]++;
        uint64_t address, offset = index % 2 ? row->start : row[1].start - 1;
        SCOPED_MEMORY Dwarf_Frame *frame = NULL;
        bool is_covered = binary_address_of_offset(libc, offset, &address) &&
                          dwarf_cfi_addrframe(cfi, address, &frame) == 0;
        assert_int_equal(is_covered, row->rule != UNWIND_NO_INFORMATION);
        if (row->rule == UNWIND_OFFSET)
            compare_with_libdw(row, frame);
    }
    dwarf_cfi_end(cfi);
    assert_true(counts[UNWIND_OFFSET] > 10000);
    assert_true(counts[UNWIND_SIGNAL] && counts[UNWIND_PLT] && counts[UNWIND_OUTERMOST]);
    assert_true(counts[UNWIND_RETURN_IN_REGISTER]);
    assert_in_range(counts[UNWIND_UNSUPPORTED], 0, 20);
}

static void function_starts_are_found_without_symbols(void **state)
{
    Dl_info found;
    assert_true(dladdr(dlsym(RTLD_NEXT, "getaddrinfo_a"), &found));
    uint64_t start = (char *)found.dli_saddr - (char *)found.dli_fbase;
    assert_int_equal(unwind_function_start(*state, start), start);
    assert_int_equal(unwind_function_start(*state, start + 20), start);
    assert_int_equal(unwind_function_start(*state, 1), 0);
}

static struct unwind_row *run(const uint8_t *instructions, size_t size)
{
    static const uint8_t initial[] = {DW_CFA_def_cfa, UNWIND_SP, 8, DW_CFA_offset | UNWIND_IP, 1};
    Dwarf_CIE common = {.augmentation = "",
                        .code_alignment_factor = 1,
                        .data_alignment_factor = -8,
                        .initial_instructions = initial,
                        .initial_instructions_end = initial + sizeof(initial)};
    struct unwind_row *rows = NULL;
    cfi_run(&(struct cfi_function){&common, reader_make(instructions, size), 1000, 100}, &rows);
    return rows;
}

#define RUN(...) run((const uint8_t[]){__VA_ARGS__}, sizeof((const uint8_t[]){__VA_ARGS__}))

static void expressions_of_realigned_frames_are_understood(void **state)
{
    (void)state;
    SCOPED_ARRAY struct unwind_row *rows =
        RUN(DW_CFA_def_cfa_expression, 3, DW_OP_breg6, 0x78, DW_OP_deref, DW_CFA_expression,
            UNWIND_BP, 2, DW_OP_breg6, 0, DW_CFA_advance_loc | 10, DW_CFA_def_cfa_expression, 5,
            DW_OP_breg7, 40, DW_OP_deref, DW_OP_plus_uconst, 8, DW_CFA_advance_loc | 10,
            DW_CFA_def_cfa_expression, 4, DW_OP_breg7, 0, DW_OP_deref, DW_OP_deref);
    const struct unwind_row expected[] = {
        {1000, -8, UNWIND_INDIRECT, UNWIND_BP, UNWIND_SLOT_AT_BP, 0},
        {1010, 40, UNWIND_INDIRECT_PLUS_8, UNWIND_SP, UNWIND_SLOT_AT_BP, 0}};
    assert_int_equal(arrlenu(rows), 3);
    assert_memory_equal(rows, expected, sizeof(expected));
    assert_int_equal(rows[2].rule, UNWIND_UNSUPPORTED);
}

static void a_corrupt_function_is_unsupported_from_the_fault_on(void **state)
{
    (void)state;
    SCOPED_ARRAY struct unwind_row *rows = RUN(DW_CFA_advance_loc | 4, DW_CFA_restore_state);
    assert_int_equal(row_at(rows, 1003)->rule, UNWIND_OFFSET);
    assert_int_equal(row_at(rows, 1004)->rule, UNWIND_UNSUPPORTED);
}

static void random_instructions_stay_inside_their_function(void **state)
{
    (void)state;
    unsigned seed = 1;
    for (int round = 0; round < 50000; round++) {
        uint8_t instructions[40];
        for (size_t index = 0; index < sizeof(instructions); index++)
            instructions[index] = rand_r(&seed) % (rand_r(&seed) % 3 ? 0x17 : 0x100);
        SCOPED_ARRAY struct unwind_row *rows = run(instructions, sizeof(instructions));
        assert_int_equal(rows->start, 1000);
        for (size_t index = 1; index < arrlenu(rows); index++)
            assert_in_range(rows[index].start, rows[index - 1].start + 1, 1099);
    }
}

static struct unwind_row descend(const struct stack_node *nodes, uint32_t depth, uint32_t offset)
{
    struct unwind_row row = {.offset = arrlen(nodes) - 1};
    while (depth--) {
        const struct unwind_row *rows = nodes[row.offset].rows;
        for (size_t index = 0; index < STACK_NODE_ROWS && rows[index].start <= offset; index++)
            row = rows[index];
    }
    return row;
}

static void the_search_tree_finds_every_row(void **state)
{
    (void)state;
    const int32_t sizes[][2] = {{1, 1}, {256, 1}, {257, 2}, {65536, 2}, {65537, 3}};
    for (size_t each = 0; each < COUNT_OF(sizes); each++) {
        SCOPED_ARRAY struct unwind_row *rows = NULL;
        for (int32_t index = 0; index < sizes[each][0]; index++)
            arrput(rows, ((struct unwind_row){.start = index * 2, .offset = -index}));
        uint32_t depth;
        SCOPED_ARRAY struct stack_node *nodes = table_tree_build(rows, &depth);
        assert_int_equal(depth, sizes[each][1]);
        array_each(row, rows)
            assert_int_equal(descend(nodes, depth, row->start + 1).offset, row->offset);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_of_libc_agree_with_libdw),
        cmocka_unit_test(function_starts_are_found_without_symbols),
        cmocka_unit_test(expressions_of_realigned_frames_are_understood),
        cmocka_unit_test(a_corrupt_function_is_unsupported_from_the_fault_on),
        cmocka_unit_test(random_instructions_stay_inside_their_function),
        cmocka_unit_test(the_search_tree_finds_every_row),
    };
    return cmocka_run_group_tests(tests, open_libc, close_libc);
}
