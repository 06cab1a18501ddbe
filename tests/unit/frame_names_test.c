/* Names for addresses: from DWARF, from perf maps and from the kernel's listing. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#include "base/memory.h"
#include "symbolize/kernel_names.h"
#include "symbolize/perf_map.h"
#include "symbolize/source_lookup.h"

#define MAP_PATH "tmp/perf-7.map"

struct call_site {
    char *address;
    uint32_t inner_line, outer_line;
};

static __attribute__((noinline)) char *caller_address(void)
{
    __asm__ volatile("");
    return (char *)__builtin_return_address(0) - 1;
}

static inline __attribute__((always_inline)) struct call_site inlined(uint32_t outer_line)
{
    return (struct call_site){caller_address(), __LINE__, outer_line};
}

static void inlined_frames_have_their_own_lines(void **state)
{
    (void)state;
    struct call_site site = inlined(__LINE__);
    SCOPED_DESCRIPTOR int descriptor = open("/proc/self/exe", O_RDONLY);
    struct binary *binary;
    struct binary_options options = {.path = "self", .root = -1};
    assert_int_equal(binary_open(&binary, descriptor, &options, &(struct error){0}), 0);
    Dl_info self;
    assert_true(dladdr(site.address, &self));

    struct source_lookup *lookup = source_lookup_open(binary);
    SCOPED_ARRAY struct source_position *found =
        source_lookup_find(lookup, site.address - (char *)self.dli_fbase);
    assert_int_equal(arrlenu(found), 2);
    assert_string_equal(found[0].name, "inlined");
    assert_int_equal(found[0].line, site.inner_line);
    assert_string_equal(found[1].name, __func__);
    assert_int_equal(found[1].line, site.outer_line);
    assert_string_equal(basename(found[1].file), "frame_names_test.c");

    SCOPED_ARRAY struct source_position *nothing = source_lookup_find(lookup, UINT32_MAX);
    assert_int_equal(arrlenu(nothing), 1);
    assert_null(nothing->name);
    source_lookup_close(lookup);
    binary_close(binary);
}

static void the_latest_of_overlapping_ranges_wins(void **state)
{
    (void)state;
    SCOPED(name_table_deinit) struct name_table table = {0};
    int owners[20100] = {0};
    unsigned seed = 1;
    for (int range = 1; range <= 2000; range++) {
        int start = rand_r(&seed) % 20000, size = rand_r(&seed) % 40;
        SCOPED_MEMORY char *name = string_format("%d", range);
        name_table_add(&table, start, size, name);
        for (int address = start; address < start + size; address++)
            owners[address] = range;
        for (size_t address = range % 97; address < COUNT_OF(owners); address += 97)
            assert_int_equal(strtol(name_table_find(&table, address) ?: "0", NULL, 10),
                             owners[address]);
    }
}

static void kernel_functions_end_at_the_next_symbol(void **state)
{
    (void)state;
    char listing[] = "ffffffff81000200 t second\t[module]\n"
                     "ffffffff81000100 T first\n"
                     "0000000000000000 T hidden\n"
                     "ffffffff82000000 D data\n"
                     "broken\n";
    SCOPED_STREAM FILE *stream = fmemopen(listing, strlen(listing), "r");
    SCOPED(name_table_deinit) struct name_table table = {0};
    kernel_names_read(&table, stream);
    assert_string_equal(name_table_find(&table, 0xffffffff810001ff), "first");
    assert_string_equal(name_table_find(&table, 0xffffffff81000200), "second");
    assert_null(name_table_find(&table, 0xffffffff82000000));
    assert_null(name_table_find(&table, 0));
}

struct scratch {
    char folder[32];
    struct perf_map map;
};

static int make_root(void **state)
{
    struct scratch *scratch = *state = memory_allocate(1, sizeof(*scratch));
    const char *folder = mkdtemp(strcpy(scratch->folder, "/tmp/covtrace-XXXXXX"));
    scratch->map =
        (struct perf_map){.root = open(folder, O_PATH), .inner_pid = 7, .owner = getuid()};
    return mkdirat(scratch->map.root, "tmp", 0700);
}

static int remove_root(void **state)
{
    SCOPED_MEMORY struct scratch *scratch = *state;
    unlinkat(scratch->map.root, MAP_PATH, 0);
    unlinkat(scratch->map.root, "tmp/other", 0);
    unlinkat(scratch->map.root, "tmp", AT_REMOVEDIR);
    perf_map_deinit(&scratch->map);
    return rmdir(scratch->folder);
}

static struct perf_map *write_map(void **state, int flags, const char *text)
{
    struct perf_map *map = &((struct scratch *)*state)->map;
    SCOPED_DESCRIPTOR int file = openat(map->root, MAP_PATH, O_WRONLY | O_CREAT | flags, 0600);
    assert_int_equal(write(file, text, strlen(text)), strlen(text));
    perf_map_refresh(map);
    return map;
}

static void a_perf_map_grows_by_whole_lines(void **state)
{
    struct perf_map *map =
        write_map(state, 0, "0x1000 0x10 void A.b(int, int)\nrubbish\n2000 8 ha");
    assert_string_equal(name_table_find(&map->names, 0x100f), "void A.b(int, int)");
    assert_null(name_table_find(&map->names, 0x1010));
    assert_null(name_table_find(&map->names, 0x2000));
    write_map(state, O_APPEND, "lf\n0 ffffffffffffffff everything\n");
    assert_string_equal(name_table_find(&map->names, 0x2000), "half");
}

static void a_rewritten_perf_map_replaces_the_old_one(void **state)
{
    write_map(state, 0, "1000 10 old\n");
    struct perf_map *map = write_map(state, O_TRUNC, "2000 10 new\n3000 10 more\n");
    assert_null(name_table_find(&map->names, 0x1000));
    assert_string_equal(name_table_find(&map->names, 0x2000), "new");
}

static void a_perf_map_from_before_the_process_is_ignored(void **state)
{
    ((struct scratch *)*state)->map.born = time(NULL) + 100;
    assert_null(name_table_find(&write_map(state, 0, "1000 10 stale\n")->names, 0x1000));
}

static void a_link_is_no_perf_map(void **state)
{
    assert_int_equal(symlinkat("other", ((struct scratch *)*state)->map.root, MAP_PATH), 0);
    assert_null(name_table_find(&write_map(state, 0, "1000 10 linked\n")->names, 0x1000));
}

static void a_perf_map_with_too_many_names_says_so(void **state)
{
    SCOPED_ARRAY char *text = NULL;
    for (int count = 0; count < 2000000; count++)
        memcpy(arraddnptr(text, 6), "1 1 a\n", 6);
    arrput(text, '\0');
    assert_false(write_map(state, 0, text)->names.is_full);
    struct perf_map *map = write_map(state, O_APPEND, "2 1 b\n");
    assert_string_equal(name_table_find(&map->names, 1), "a");
    assert_string_equal(name_table_find(&map->names, 2), NAME_TABLE_FULL);
}

static void an_endless_perf_map_is_read_up_to_the_limit(void **state)
{
    struct perf_map *map = write_map(state, 0, "1 1 a\n");
    SCOPED_DESCRIPTOR int file = openat(map->root, MAP_PATH, O_WRONLY);
    assert_int_equal(ftruncate(file, INT64_C(1) << 40), 0);
    perf_map_refresh(map);
    assert_string_equal(name_table_find(&map->names, 2), NAME_TABLE_FULL);
}

#define WITH_ROOT(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inlined_frames_have_their_own_lines),
        cmocka_unit_test(the_latest_of_overlapping_ranges_wins),
        cmocka_unit_test(kernel_functions_end_at_the_next_symbol),
        WITH_ROOT(a_perf_map_grows_by_whole_lines),
        WITH_ROOT(a_rewritten_perf_map_replaces_the_old_one),
        WITH_ROOT(a_perf_map_from_before_the_process_is_ignored),
        WITH_ROOT(a_link_is_no_perf_map),
        WITH_ROOT(a_perf_map_with_too_many_names_says_so),
        WITH_ROOT(an_endless_perf_map_is_read_up_to_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
