/* Writing breakpoint bytes, with a file standing in for a target's memory. */
#include <string.h>
#include <sys/mman.h>

#include "uprobes/keeper/text.h"

#include "tests/unit/unit.h"

enum {
    SIZE = 3 * 4096,
    BIAS = 8 * 4096,
    BREAKPOINT = 0xcc,
};

struct scene {
    struct module module;
    struct slot slots[SIZE];
    uint8_t text[SIZE];
    uint8_t expected[SIZE];
    uint32_t *all;
    int memory;
    unsigned seed;
};

static int set_up(void **state)
{
    struct scene *scene = *state = memory_allocate(1, sizeof(*scene));
    scene->module = (struct module){.slots = scene->slots, .text = scene->text, .text_end = SIZE};
    for (uint32_t offset = 0; offset < SIZE; offset++) {
        scene->text[offset] = rand_r(&scene->seed) % BREAKPOINT;
        if (offset % 4096 == 0 || offset % 4096 == 4095 || rand_r(&scene->seed) % 9 == 0) {
            arrput(scene->all, arrlenu(scene->module.sites));
            arrput(scene->module.sites, (struct site){.offset = offset});
        }
    }
    memcpy(scene->expected, scene->text, SIZE);
    scene->memory = memfd_create("memory", MFD_CLOEXEC);
    return pwrite(scene->memory, scene->text, SIZE, BIAS) != SIZE;
}

static int tear_down(void **state)
{
    SCOPED_MEMORY struct scene *scene = *state;
    arrfree(scene->all);
    arrfree(scene->module.sites);
    return close(scene->memory);
}

static void poke(struct scene *scene, uint32_t offset, uint8_t byte)
{
    scene->expected[offset] = byte;
    assert_int_equal(pwrite(scene->memory, &byte, 1, BIAS + offset), 1);
}

static void assert_memory_as_expected(const struct scene *scene)
{
    uint8_t bytes[SIZE];
    assert_int_equal(pread(scene->memory, bytes, SIZE, BIAS), SIZE);
    assert_memory_equal(bytes, scene->expected, SIZE);
}

static void edits_change_exactly_the_sites_named(void **state)
{
    struct scene *scene = *state;
    for (int round = 0; round < 40; round++) {
        bool arm = round % 2 == 0;
        SCOPED_ARRAY uint32_t *sites = NULL;
        array_each(site, scene->all) {
            uint32_t offset = scene->module.sites[*site].offset;
            if (rand_r(&scene->seed) % (1 + round % 7) == 0) {
                arrput(sites, *site);
                scene->expected[offset] = arm ? BREAKPOINT : scene->text[offset];
            }
        }
        (arm ? text_arm : text_restore)(
            &(struct text_edit){scene->memory, &scene->module, BIAS, sites, arrlenu(sites)});
        assert_memory_as_expected(scene);

        SCOPED_MEMORY uint8_t *states = text_read_states(
            scene->memory, &(struct image){&scene->module, BIAS, BIAS + SIZE, 0, true});
        array_each(site, scene->all)
            assert_int_equal(states[*site] == SITE_TRAPS,
                             scene->expected[scene->module.sites[*site].offset] == BREAKPOINT);
    }
}

static void other_code_at_the_address_is_left_alone(void **state)
{
    struct scene *scene = *state;
    for (uint32_t offset = 0; offset < SIZE; offset++)
        poke(scene, offset, offset % 2 ? BREAKPOINT : BREAKPOINT + 1);
    struct text_edit edit = {scene->memory, &scene->module, BIAS, scene->all, arrlenu(scene->all)};
    text_restore(&edit);
    text_arm(&edit);
    assert_memory_as_expected(scene);
}

static void another_tracers_breakpoint_stays(void **state)
{
    struct scene *scene = *state;
    text_arm(
        &(struct text_edit){scene->memory, &scene->module, BIAS, scene->all, arrlenu(scene->all)});
    scene->slots[5].reason = POINT_OTHER_TRACER;
    poke(scene, scene->module.sites[5].offset, BREAKPOINT);
    text_restore_all(scene->memory, &scene->module, BIAS, 0, SIZE);
    assert_memory_as_expected(scene);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(edits_change_exactly_the_sites_named, set_up, tear_down),
        cmocka_unit_test_setup_teardown(other_code_at_the_address_is_left_alone, set_up, tear_down),
        cmocka_unit_test_setup_teardown(another_tracers_breakpoint_stays, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
