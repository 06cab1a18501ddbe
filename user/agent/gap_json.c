/* Gaps in the form that the agent stores, serves and sends to its workers. */
#include "user/agent/gap_json.h"

#include "user/agent/fields.h"

void gaps_to_json(json_t *object, const struct gap *gaps, int64_t since)
{
    array_each(gap, gaps) {
        if (gap->ended < since)
            continue;
        if (!field(object, gap->cause))
            json_object_set_new(object, gap->cause, json_array());
        json_array_append_new(field(object, gap->cause),
                              json_pack("[II]", (json_int_t)gap->began, (json_int_t)gap->ended));
    }
}

void gaps_from_json(struct gap **gaps, json_t *object, const char *host)
{
    struct gap *read = NULL;
    const char *cause;
    json_t *times;
    json_object_foreach(object, cause, times) {
        each_element(pair, times) {
            json_int_t began, ended;
            if (json_unpack(pair, "[II]", &began, &ended) == 0 && began >= 0 && began <= ended)
                arrput(read, ((struct gap){string_copy(host), string_copy(cause), began, ended}));
        }
    }
    gaps_merge(gaps, &read);
}
