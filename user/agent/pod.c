/* Decides which containers of a pod are recorded, and into which recordings. */
#include "user/agent/pod.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <sys/param.h>

#include "user/agent/annotations.h"
#include "user/agent/fields.h"

enum {
    IMAGE_LIMIT = 1024,
    SCHEDULE_DIGITS = 8,
};

/* Deployments and CronJobs show only in the names of what they make, which saves the right to ask.
 */
static char *name_workload(json_t *metadata)
{
    SCOPED_MEMORY char *chosen = NULL;
    if (sscanf(field_text(metadata, "annotations", ANNOTATION_PREFIX "workload"), "%ms", &chosen) ==
            1 &&
        annotations_is_name(chosen))
        return take(chosen, NULL);
    each_element(owner, field(metadata, "ownerReferences")) {
        if (!json_is_true(field(owner, "controller")))
            continue;
        char *name = string_copy(field_text(owner, "name"));
        char *hyphen = strrchr(name, '-');
        const char *suffix = hyphen ? hyphen + 1 : "";
        if (hyphen &&
            (field_is(owner, "Job", "kind")
                 ? strlen(suffix) >= SCHEDULE_DIGITS && !suffix[strspn(suffix, "0123456789")]
                 : field_is(metadata, suffix, "labels", "pod-template-hash")))
            *hyphen = '\0';
        return name;
    }
    return string_copy(field_text(metadata, "name"));
}

/* The id is a hash, so that no text of a user's becomes a path. */
static json_t *describe(const struct pod *pod, json_t *container, json_t *settings)
{
    json_t *recording = json_pack("{ss ss ss ss sO}", "namespace", pod->namespace, "workload",
                                  pod->workload, "container", field_text(container, "name"),
                                  "image", field_text(container, "image"), "settings", settings);
    SCOPED_MEMORY char *text = json_dumps(recording, JSON_COMPACT | JSON_SORT_KEYS);
    struct sha256_ctx hash;
    uint8_t digest[RECORDING_ID_LENGTH / 2];
    char id[RECORDING_ID_LENGTH];
    sha256_init(&hash);
    sha256_update(&hash, strlen(text), (const uint8_t *)text);
    sha256_digest(&hash, sizeof(digest), digest);
    base16_encode_update(id, sizeof(digest), digest);
    json_object_set_new(recording, "id", json_stringn(id, sizeof(id)));
    return recording;
}

static bool is_chosen(json_t *names, const char *name)
{
    each_element(each, names)
        if (strcmp(json_string_value(each), name) == 0)
            return true;
    return !names;
}

static bool has_done_its_work(json_t *container, json_t *status)
{
    json_t *code = field(status, "state", "terminated", "exitCode");
    return code && !json_integer_value(code) && !field_is(container, "Always", "restartPolicy");
}

static int64_t parse_time(const char *text)
{
    struct tm parts = {0};
    return strptime(text, "%Y-%m-%dT%H:%M:%SZ", &parts) ? timegm(&parts) * SECOND : 0;
}

/* A container that could not be started has no time, or that of 1970. */
static struct run *list_ended(json_t *status)
{
    static const char *const states[] = {"lastState", "state"};
    struct run *runs = NULL;
    for (size_t index = 0; index < COUNT_OF(states); index++) {
        json_t *run = field(status, states[index], "terminated");
        int64_t began = parse_time(field_text(run, "startedAt"));
        int64_t ended = MAX(began, parse_time(field_text(run, "finishedAt"))) + POD_TIME_GRAIN;
        if (began > 0)
            arrput(runs, ((struct run){string_copy(basename(field_text(run, "containerID"))), began,
                                       ended}));
    }
    return runs;
}

static bool has_finished(json_t *object)
{
    return field_is(object, "Succeeded", "status", "phase") ||
           field_is(object, "Failed", "status", "phase");
}

static int check(const struct pod *pod, json_t *object, json_t *names, struct error *error)
{
    json_t *spec = field(object, "spec");
    /* Only an annotation ties the API's copy to the pod, and anyone could claim another's with it.
     */
    if (field(object, "metadata", "annotations", "kubernetes.io/config.mirror"))
        return fail(error, ERROR_BAD_INPUT, "it is a static pod; give it the sidecar instead");
    if (!annotations_is_name(pod->workload))
        return fail(error, ERROR_BAD_INPUT,
                    "'%.80s' will not do as a workload's name; give one with covtrace/workload",
                    pod->workload);
    each_element(each, names) {
        const char *name = json_string_value(each);
        if (!field_find_named(field(spec, "containers"), name) &&
            !field_find_named(field(spec, "initContainers"), name))
            return fail(error, ERROR_BAD_INPUT,
                        "covtrace/containers names '%.80s', and the pod has no such container",
                        name);
    }
    return 0;
}

static int choose_containers(struct pod *pod, json_t *object, struct error *error)
{
    static const struct {
        const char *containers, *statuses;
        bool runs_once;
    } kinds[] = {{"initContainers", "initContainerStatuses", true},
                 {"containers", "containerStatuses", false}};
    json_auto_t *settings = NULL;
    if (annotations_read(&settings, field(object, "metadata"), error))
        return -1;
    if (!settings)
        return 0;
    json_auto_t *names = json_incref(field(settings, "containers"));
    json_object_del(settings, "containers");
    json_object_del(settings, "workload");
    if (check(pod, object, names, error))
        return -1;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        each_element(container, field(object, "spec", kinds[kind].containers)) {
            const char *name = field_text(container, "name");
            json_t *status = field_find_named(field(object, "status", kinds[kind].statuses), name);
            if (!is_chosen(names, name))
                continue;
            if (strlen(field_text(container, "image")) > IMAGE_LIMIT)
                return fail(error, ERROR_TOO_LARGE, "the image of %s is named by over %d bytes",
                            name, IMAGE_LIMIT);
            struct container chosen = {
                .name = string_copy(name),
                .id = string_copy(basename(field_text(status, "containerID"))),
                .recording = describe(pod, container, settings),
                .is_done = has_finished(object) ||
                           (kinds[kind].runs_once && has_done_its_work(container, status)),
                .restarts = field_number(status, "restartCount"),
                .ended = list_ended(status),
            };
            arrput(pod->containers, chosen);
        }
    }
    return 0;
}

static void drop_containers(struct pod *pod)
{
    array_each(container, pod->containers) {
        free(container->name);
        free(container->id);
        json_decref(container->recording);
        array_each(run, container->ended)
            free(run->id);
        arrfree(container->ended);
        strings_free(container->seen);
    }
    arrfree(pod->containers);
}

void pod_init(struct pod *pod, json_t *object)
{
    json_t *metadata = field(object, "metadata");
    *pod = (struct pod){.uid = string_copy(field_text(metadata, "uid")),
                        .namespace = string_copy(field_text(metadata, "namespace")),
                        .name = string_copy(field_text(metadata, "name")),
                        .workload = name_workload(metadata)};
    struct error error;
    if (!choose_containers(pod, object, &error))
        return;
    pod->problem = has_finished(object) ? NULL : text_printable(error.message);
    drop_containers(pod);
}

bool pod_may_run(const struct pod *pod)
{
    array_each(container, pod->containers)
        if (!container->is_done)
            return true;
    return false;
}

void pod_deinit(struct pod *pod)
{
    drop_containers(pod);
    free(pod->uid);
    free(pod->namespace);
    free(pod->name);
    free(pod->workload);
    free(pod->problem);
}
