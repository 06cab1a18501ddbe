/*
 * Merges a workload's recordings, and decides what its gaps mean.
 *
 * A gap in a run like others that were watched is time outside the recording. But a container that
 * started, and of which no start was ever watched, is sure to have run code that reads as not hit.
 */
#include "user/agent/collect/harvest.h"

#include "user/agent/fields.h"
#include "user/agent/gap_json.h"
#include "user/store/merge.h"

void harvest_list(char ***list, char *sentence)
{
    SCOPED_MEMORY char *owned = sentence;
    array_each(known, *list)
        if (strcmp(*known, sentence) == 0)
            return;
    arrput(*list, take(owned, NULL));
}

void harvest_add_recording(struct harvest *harvest, json_t *row, struct recording *part)
{
    const char *name = field_text(row, "image");
    harvest->recording_count++;
    harvest_list(&harvest->sources, string_format("container %s%s%s", field_text(row, "container"),
                                                  *name ? ", image " : "", name));
    array_each(image, harvest->images) {
        if (strcmp(image->name, name) == 0) {
            recording_merge(&image->recording, part);
            return;
        }
    }
    struct harvest_image image = {string_copy(name), take(*part, (struct recording){0})};
    arrput(harvest->images, image);
}

void harvest_add_page(struct harvest *harvest, json_t *page, const char *node)
{
    gaps_from_json(field(page, "workload") ? &harvest->gaps : &harvest->node_gaps,
                   field(page, "gaps"), node);
    const char *container = field_text(page, "container");
    harvest->starts = harvest->starts ?: json_object();
    if (field_number(page, "saw_start"))
        json_object_set_new(harvest->starts, container, json_true());
    if (!field(harvest->starts, container))
        json_object_set_new(harvest->starts, container, json_object());
    if (json_is_true(field(page, "missed_start")))
        json_object_set_new(field(harvest->starts, container), field_text(page, "image"),
                            json_true());
}

static void doubt_states(uint8_t *states, enum point_state reason)
{
    array_each(state, states)
        if (*state == POINT_NOT_HIT)
            *state = reason;
}

static void doubt(struct recording *recording, enum point_state reason)
{
    array_each(module, recording->modules) {
        doubt_states(module->states, reason);
        doubt_states(module->edge_states, reason);
    }
}

static void weigh_starts(const struct harvest *harvest, struct harvest_image *image)
{
    const char *container;
    json_t *missed;
    json_object_foreach(harvest->starts, container, missed) {
        if (!field(missed, image->name))
            continue;
        doubt(&image->recording, POINT_PROCESS_MISSED);
        arrput(image->recording.notes,
               string_format("no start of container %s was watched, so nothing in its image is "
                             "called not hit; restart one of its pods, and collect again",
                             container));
    }
}

struct recording harvest_finish(struct harvest *harvest)
{
    array_each(image, harvest->images) {
        weigh_starts(harvest, image);
        if (image != harvest->images)
            recording_merge(&harvest->images->recording, &image->recording);
    }
    struct recording whole = take(harvest->images->recording, (struct recording){0});
    array_each(gap, harvest->node_gaps)
        if (gap->ended >= whole.began)
            arrput(harvest->gaps, take(*gap, (struct gap){0}));
    gaps_merge(&whole.gaps, &harvest->gaps);
    if (harvest->absences)
        doubt(&whole, POINT_NOT_IN_ALL_RUNS);
    array_each(absence, harvest->absences)
        arrput(whole.notes, string_copy(*absence));
    return whole;
}

void harvest_deinit(struct harvest *harvest)
{
    strings_free(harvest->sources);
    strings_free(harvest->absences);
    strings_free(harvest->remarks);
    strings_free(harvest->workloads);
    array_each(image, harvest->images) {
        free(image->name);
        recording_deinit(&image->recording);
    }
    arrfree(harvest->images);
    gaps_free(&harvest->gaps);
    gaps_free(&harvest->node_gaps);
    json_decref(harvest->starts);
}
