/* Plans this very program: functions written in assembly below, and corrupted copies of it all. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "tests/unit/recordings.h"
#include "uprobes/plan.h"

#define FUNCTION(name, body)                                                                       \
    __asm__(".pushsection .text." name ", \"ax\"; .type \"" name "\", @function; \"" name          \
            "\": " body "; .size \"" name "\", . - \"" name "\"; .popsection")

FUNCTION("shape_calls", "push %rbx; call shape_calls; xor %eax, %eax; syscall; pop %rbx; ret");
FUNCTION("shape_data", "jmp 1f; .byte 0x55, 0xeb, 0, 0xe8; 1: ret");
FUNCTION("shape_called_over", "call 1f; .byte 0x55, 0x53; 1: pop %rax; ret");
FUNCTION("shape_after_exit", "lea 1f(%rip), %rsi; syscall; 1: .byte 0x55, 0xc3");
FUNCTION("shape_overlap", "jz 1f + 1; 1: mov $0xc3, %al; ret");
FUNCTION("shape_prefix", "jz 1f + 1; 1: lock incl (%rax); 2: jmp 2b");
FUNCTION("shape_unsafe", "jz 1f; lock incl (%rax); 1: ret");
FUNCTION("shape_padded", "jmp 1f; .byte 0x66, 0x90; 1: call shape_calls; ud2");
FUNCTION("shape_loop", "1: dec %edi; jnz 1b; ret");
FUNCTION("shape_entered", "push %rbx; .Linside: pop %rbx; ret");
FUNCTION("shape_enters", "jmp .Linside");
FUNCTION("shape_sigreturn", "mov $15, %rax; syscall");
FUNCTION("shape_table", "lea 9f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax; add %rdx, %rax; jmp *%rax;"
                        "1: push %rax; 2: push %rax; 3: ret;"
                        ".pushsection .rodata; 9: .long 1b - 9b, 3b - 9b, 0; .popsection");
FUNCTION("shape_hot", "jz shape_hot.cold; .Lback: ret");
FUNCTION("shape_hot.cold", "jmp .Lback");

struct planned {
    struct binary *binary;
    struct plan plan;
    struct error error;
};

static void planned_deinit(struct planned *planned)
{
    plan_deinit(&planned->plan);
    binary_close(planned->binary);
}

static int plan_file(struct planned *planned, int file, const struct plan_options *options)
{
    *planned = (struct planned){0};
    struct binary_options place = {.path = "/subject", .root = -1};
    return binary_open(&planned->binary, file, &place, &planned->error) ||
           plan_init(&planned->plan, planned->binary, options, &planned->error);
}

static int plan_self(struct planned *planned, char *function, enum level level, int64_t deadline)
{
    SCOPED_DESCRIPTOR int file = open("/proc/self/exe", O_RDONLY);
    SCOPED_ARRAY char **functions = NULL;
    arrput(functions, function);
    struct plan_filter filter = {.functions = functions};
    return plan_file(planned, file, &(struct plan_options){level, &filter, .deadline = deadline});
}

/*
 * `expected` has "START-END" for each point, then "@SITE" and "s" if that is spare, or "!REASON";
 * and last "entry SITE". All count from the function's start.
 */
static void assert_shape(char *function, enum level level, const char *expected)
{
    SCOPED(planned_deinit) struct planned planned;
    assert_int_equal(plan_self(&planned, function, level, NEVER), 0);
    const struct plan *plan = &planned.plan;
    assert_int_equal(arrlenu(plan->layout.methods), 1);
    uint32_t start = plan->layout.points[0].address;
    uint64_t offset;
    assert_true(binary_offset_of_address(planned.binary, start, &offset));
    char found[256] = "";
    FILE *stream = fmemopen(found, sizeof(found), "w");
    array_each(point, plan->layout.points) {
        size_t index = point - plan->layout.points;
        fprintf(stream, "%u-%u", point->address - start, point->address + point->size - start);
        array_each(probe, plan->probes)
            if (probe->first_point == index)
                fprintf(stream, "@%lu%s ", probe->offset - offset,
                        probe->flags & PROBE_SPARE ? "s" : "");
        if (plan->states[index] != POINT_NOT_HIT)
            fputs(plan->states[index] == POINT_NO_SAFE_SITE ? "!unsafe " : "!undecodable ", stream);
    }
    array_each(entry, plan->entries)
        fprintf(stream, "entry %lu", entry->offset - offset);
    fclose(stream);
    assert_string_equal(found, expected);
}

static void blocks_end_at_calls_and_targets(UNUSED_STATE)
{
    assert_shape("shape_calls", LEVEL_LINE, "0-6@1 6-10@6 10-12@11 entry 0");
    assert_shape("shape_entered", LEVEL_LINE, "0-1@0 1-3@2 entry 0");
    assert_shape("shape_table", LEVEL_LINE, "0-16@14 16-18@17 18-19@18 entry 0");
    assert_shape("shape_padded", LEVEL_LINE, "0-2@0 4-9@4 entry 0");
}

static void data_is_never_probed(UNUSED_STATE)
{
    assert_shape("shape_data", LEVEL_LINE, "0-2@0 2-6!undecodable 6-7@6 entry 0");
    assert_shape("shape_called_over", LEVEL_LINE, "0-5@0 5-7!undecodable 7-9@8 entry 0");
    assert_shape("shape_after_exit", LEVEL_LINE, "0-9@0 9-11!undecodable entry 0");
}

static void what_is_unsafe_is_unobserved(UNUSED_STATE)
{
    assert_shape("shape_unsafe", LEVEL_LINE, "0-2@0 2-5!unsafe 5-6@5 entry 0");
    assert_shape("shape_prefix", LEVEL_LINE, "0-2@0 3-5!unsafe 5-7@5 entry 0");
    char *functions[] = {"shape_overlap", "shape_sigreturn"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        SCOPED(planned_deinit) struct planned planned;
        assert_true(plan_self(&planned, functions[i], LEVEL_LINE, NEVER));
        assert_non_null(strstr(planned.error.message, "no instruction that is safe"));
    }
}

static void function_level_needs_only_entries(UNUSED_STATE)
{
    assert_shape("shape_calls", LEVEL_FUNCTION, "0-6@1 6-10@6s 10-12@11s entry 0");
    assert_shape("shape_table", LEVEL_FUNCTION, "0-16@14 16-18@17s 18-19@18s entry 0");
    assert_shape("shape_entered", LEVEL_FUNCTION, "0-1@0 1-3@2 entry 0");
    assert_shape("shape_hot", LEVEL_FUNCTION, "0-6@0 6-7@6s 7-12@7s entry 0");
}

static void a_loop_at_the_start_is_no_entry(UNUSED_STATE)
{
    assert_shape("shape_loop", LEVEL_LINE, "0-4@2 4-5@4 ");
}

static void failures_have_their_kind(UNUSED_STATE)
{
    SCOPED(planned_deinit) struct planned absent, late, script;
    assert_true(plan_self(&absent, "no_such_function", LEVEL_LINE, NEVER));
    assert_int_equal(absent.error.kind, ERROR_NOTHING_TO_TRACE);
    assert_true(plan_self(&late, "main", LEVEL_LINE, 0));
    assert_int_equal(late.error.kind, ERROR_TIMED_OUT);
    SCOPED_DESCRIPTOR int file = memfd_create("script", 0);
    dprintf(file, "#!/bin/sh\n");
    assert_true(plan_file(&script, file, NULL));
    assert_non_null(strstr(script.error.message, "is a script"));
}

static void assert_consistent(const struct plan *plan)
{
    const struct layout *layout = &plan->layout;
    assert_int_equal(arrlenu(plan->states), arrlenu(layout->points));
    array_each(point, layout->points)
        assert_true(
            point->scope < arrlenu(layout->scopes) &&
            (point->file == LAYOUT_NONE || point->file < arrlenu(layout->files)) &&
            (point == layout->points || point[-1].address + point[-1].size <= point->address));
    array_each(scope, layout->scopes)
        assert_true(scope->method < arrlenu(layout->methods) &&
                    (scope->parent == LAYOUT_NONE || scope->parent < scope - layout->scopes));
    array_each(probe, plan->probes)
        assert_true(probe->first_point + probe->point_count <= arrlenu(layout->points) &&
                    (probe == plan->probes || probe[-1].offset < probe->offset));
}

/* Where to do harm: a section, or for "" the headers at either end of the file. */
static size_t pick_offset(Elf *elf, const char *section, unsigned *seed)
{
    struct reader content = elf_content(elf), part = elf_find_section(elf, section).data;
    if (*section && reader_left(&part) && part.at >= content.at && part.at < content.end)
        return part.at - content.at + rand_r(seed) % reader_left(&part);
    return rand_r(seed) % 2 ? (size_t)rand_r(seed) % 1024
                            : reader_left(&content) - 1 - rand_r(seed) % 2560;
}

static void corruption_gives_an_error_or_a_consistent_plan(UNUSED_STATE)
{
    static const char *const sections[] = {"",
                                           ".text",
                                           ".symtab",
                                           ".eh_frame",
                                           ".rela.dyn",
                                           ".dynamic",
                                           ".debug_info",
                                           ".debug_abbrev",
                                           ".debug_line",
                                           ".debug_rnglists",
                                           ".debug_line_str"};
    SCOPED(elf_file_deinit) struct elf_file self;
    assert_true(elf_file_init(&self, open("/proc/self/exe", O_RDONLY)));
    struct reader content = elf_content(self.elf);
    size_t refused = 0, rounds = 20 * COUNT_OF(sections);
    for (unsigned round = 0; round < rounds; round++) {
        SCOPED_DESCRIPTOR int copy = memfd_create("corrupt", 0);
        assert_int_equal(write(copy, content.at, reader_left(&content)), reader_left(&content));
        unsigned seed = round;
        for (int count = 1 << rand_r(&seed) % 7; count; count--) {
            uint8_t byte = rand_r(&seed) % 4 ? rand_r(&seed) : 0xff;
            size_t offset = pick_offset(self.elf, sections[round % COUNT_OF(sections)], &seed);
            assert_int_equal(pwrite(copy, &byte, 1, offset), 1);
        }
        SCOPED(planned_deinit) struct planned planned;
        struct plan_options options = {round % 2, &(struct plan_filter){0}, .deadline = NEVER};
        if (plan_file(&planned, copy, &options)) {
            assert_non_null(strstr(planned.error.message, "/subject"));
            refused++;
        }
        assert_consistent(&planned.plan);
    }
    assert_in_range(refused, 1, rounds - 1);
}

struct cutter {
    int file;
    off_t size;
    atomic_int patience; /* how often the planner may ask before the cut */
};

static bool cut_short(void *context)
{
    struct cutter *cutter = context;
    return cutter->patience-- == 0 && ftruncate(cutter->file, cutter->size);
}

static void a_file_that_is_cut_short_meanwhile_is_refused(void **handler)
{
    sigaction(SIGBUS, *handler, NULL);
    SCOPED(elf_file_deinit) struct elf_file self;
    assert_true(elf_file_init(&self, open("/proc/self/exe", O_RDONLY)));
    struct reader content = elf_content(self.elf);
    for (int round = 0; round < 16; round++) {
        SCOPED_DESCRIPTOR int copy = memfd_create("cut", 0);
        assert_int_equal(write(copy, content.at, reader_left(&content)), reader_left(&content));
        struct cutter cutter = {copy, reader_left(&content) * (round % 4) / 8, round / 4 * 3};
        struct plan_options options = {
            LEVEL_LINE, &(struct plan_filter){0}, NEVER, cut_short, &cutter, true, true};
        SCOPED(planned_deinit) struct planned planned;
        assert_true(plan_file(&planned, copy, &options));
        assert_non_null(strstr(planned.error.message, "changed while it was being read"));
    }
}

/* cmocka puts a handler of its own in place for each test, and covtrace's came once. */
static int keep_handler(void **state)
{
    struct elf_file self;
    if (!elf_file_init(&self, open("/proc/self/exe", O_RDONLY)))
        return -1;
    elf_file_deinit(&self);
    static struct sigaction handler;
    *state = &handler;
    return sigaction(SIGBUS, NULL, &handler);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_end_at_calls_and_targets),
        cmocka_unit_test(data_is_never_probed),
        cmocka_unit_test(what_is_unsafe_is_unobserved),
        cmocka_unit_test(function_level_needs_only_entries),
        cmocka_unit_test(a_loop_at_the_start_is_no_entry),
        cmocka_unit_test(failures_have_their_kind),
        cmocka_unit_test(corruption_gives_an_error_or_a_consistent_plan),
        cmocka_unit_test(a_file_that_is_cut_short_meanwhile_is_refused),
    };
    return cmocka_run_group_tests(tests, keep_handler, NULL);
}
