/* A sidecar's pod, made from its options. */
#include "user/agent/sidecar.h"

#include "user/agent/annotations.h"
#include "user/agent/fields.h"
#include "user/agent/pod.h"

int sidecar_describe(json_t **pods, const struct agent_options *options, struct error *error)
{
    const struct agent_sidecar *sidecar = &options->sidecar;
    json_t *annotations = json_pack("{ss so}", ANNOTATION_PREFIX "record", "true",
                                    ANNOTATION_PREFIX "workload", field_of_text(sidecar->workload));
    json_t *containers = json_array();
    json_auto_t *objects = json_pack(
        "[{s{so so so} s{so}}]", "metadata", "namespace", field_of_text(sidecar->namespace), "name",
        field_of_text(options->node), "annotations", annotations, "spec", "containers", containers);
    array_each(name, sidecar->containers) {
        if (!annotations_is_name(*name))
            return fail(error, ERROR_USAGE, "--container: '%s' is not a container's name", *name);
        json_array_append_new(containers, json_pack("{ss so}", "name", *name, "image",
                                                    field_of_text(sidecar->image)));
    }
    array_each(pair, sidecar->annotations) {
        const char *value = strchr(*pair, '=');
        SCOPED_MEMORY char *key =
            value ? string_format(ANNOTATION_PREFIX "%.*s", (int)(value - *pair), *pair) : NULL;
        if (!key || json_object_set_new(annotations, key, json_string(value + 1)))
            return fail(error, ERROR_USAGE, "--set: '%s' is not NAME=VALUE, as in level=function",
                        *pair);
    }
    SCOPED(pod_deinit) struct pod trial;
    pod_init(&trial, json_array_get(objects, 0));
    if (trial.problem)
        return fail(error, ERROR_USAGE, "%s", trial.problem);
    *pods = json_incref(objects);
    return 0;
}
