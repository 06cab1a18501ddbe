/* What the agents' journals make of a workload's recordings. */
#include "user/agent/collect/harvest.h"

#include "base/clock.h"
#include "tests/unit/recordings.h"
#include "user/agent/fields.h"
#include "user/agent/journal.h"

static json_t *describe(const char *container, const char *image)
{
    return json_pack("{ss+ ss ss ss ss}", "id", container, image, "namespace", "prod", "workload",
                     "shop", "container", container, "image", image);
}

/* A recording for each of two images, with one point that is not hit, and these nodes' journals. */
static struct recording collect(struct journal *journals, size_t count)
{
    SCOPED(harvest_deinit) struct harvest harvest = {0};
    static const char *const images[] = {"shop:1", "proxy:1"};
    for (size_t index = 0; index < COUNT_OF(images); index++) {
        struct recording part = {.began = 100};
        struct recorded_module *module = add_module(&part, images[index], "/none/a.c", 1);
        add_point(module, 0, add_method(module, "f", 1, LAYOUT_NONE), 1, POINT_NOT_HIT);
        pass_through_store(&part);
        json_auto_t *row = describe("app", images[index]);
        harvest_add_recording(&harvest, row, &part);
    }
    for (size_t index = 0; index < count; index++) {
        json_auto_t *served = journal_to_json(&journals[index]);
        each_element(page, field(served, "pages"))
            harvest_add_page(&harvest, page, journals[index].node);
    }
    return harvest_finish(&harvest);
}

static void assert_first_image(struct journal *journals, size_t count, enum point_state state)
{
    SCOPED(recording_deinit) struct recording whole = collect(journals, count);
    assert_int_equal(whole.modules[0].states[0], state);
    assert_int_equal(whole.modules[1].states[0], POINT_NOT_HIT);
}

static void a_start_that_no_node_watched_leaves_its_image_unobserved(UNUSED_STATE)
{
    struct journal nodes[2];
    journal_init(&nodes[0], "one", NULL, 0);
    journal_init(&nodes[1], "two", NULL, 0);
    json_auto_t *migrate = describe("migrate", "shop:1");
    journal_miss_start(&nodes[0], migrate, 1);
    assert_first_image(nodes, 2, POINT_NOT_HIT);
    journal_miss_start(&nodes[0], migrate, NEVER);
    assert_first_image(nodes, 2, POINT_PROCESS_MISSED);
    journal_see_start(&nodes[1], migrate);
    assert_first_image(nodes, 2, POINT_NOT_HIT);
    journal_lose(&nodes[1], migrate, 1);
    assert_first_image(nodes, 2, POINT_PROCESS_MISSED);
    journal_deinit(&nodes[0]);
    journal_deinit(&nodes[1]);
}

static void a_node_without_the_workload_gives_its_gaps_since_the_beginning(UNUSED_STATE)
{
    SCOPED(journal_deinit) struct journal before, after;
    journal_init(&before, "one", NULL, 0);
    journal_add(&before, NULL, "down", 10, 20);
    journal_add(&before, NULL, "down", 200, 300);
    json_auto_t *stored = journal_to_json(&before);
    journal_init(&after, "one", stored, 400);
    SCOPED(recording_deinit) struct recording whole = collect(&after, 1);
    assert_int_equal(arrlenu(whole.gaps), 1);
    assert_int_equal(whole.gaps->began, 200);
    assert_string_equal(whole.gaps->host, "one");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_start_that_no_node_watched_leaves_its_image_unobserved),
        cmocka_unit_test(a_node_without_the_workload_gives_its_gaps_since_the_beginning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
