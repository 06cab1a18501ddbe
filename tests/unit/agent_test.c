/* Placing processes in pods, and reading what pods ask for. */
#include "tests/unit/unit.h"
#include "user/agent/fields.h"
#include "user/agent/placement.h"
#include "user/agent/pod.h"

#define UID "0a1b2c3d-0000-4000-8000-123456789abc"
#define SLICE "kubepods-burstable-pod0a1b2c3d_0000_4000_8000_123456789abc.slice"
#define HALF "0123456789abcdef0123456789abcdef"
#define ID HALF HALF
#define OTHER_ID "ffffffffffffffffffffffffffffffff" HALF

static void cgroups_of_every_runtime_are_read(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"0::/kubepods/burstable/pod" UID "/" ID "\n", UID, ID},
        {"0::/../../../besteffort/pod" UID "/" ID "\n", UID, ID},
        {"0::/kubepods.slice/kubepods-burstable.slice/" SLICE "/cri-containerd-" ID ".scope", UID,
         ID},
        {"0::/system.slice/containerd.service/" SLICE ":cri-containerd:" ID, UID, ID},
        {"0::/kubepods.slice/" SLICE "/crio-" ID ".scope/container", UID, ID},
        {"0::/kubepods/pod" UID "/crio-" ID, UID, ID},
        {"0::/kubepods.slice/" SLICE "/crio-conmon-" ID ".scope", UID, ""},
        {"0::/kubepods.slice/" SLICE "/docker-" ID ".scope", UID, ID},
        {"9:rdma:/\n4:cpu,cpuacct:/kubepods/pod" UID "/" ID "\n0::/system.slice/a.service\n", UID,
         ID},
        {"4:memory:/docker/" OTHER_ID "/kubepods/pod" UID "/" ID, UID, ID},
        {"0::/kubepods/pod" UID "/" ID "/pod" HALF "/" OTHER_ID, UID, ID},
        {"0::/kubepods/pod" HALF "/" ID, HALF, ID},
        {"0::/../" ID "\n", "", ID},
        {"0::/user.slice/podman.service\n", "", ""},
        {"0::/pod" UID "/" ID "0", UID, ""},
        {"", "", ""},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct placement placement;
        placement_parse_cgroups(&placement, cases[index][0]);
        assert_string_equal(placement.pod, cases[index][1]);
        assert_string_equal(placement.id, cases[index][2]);
    }
}

static void the_name_comes_from_the_pods_own_log(void **state)
{
    (void)state;
    struct placement placement = {.pod = UID};
    placement_parse_mounts(&placement, "1 0 8:1 /pods/" UID "/etc-hosts /etc/hosts rw\nshort\n"
                                       "2 0 8:1 /pods/" HALF "/containers/other/1 /other rw\n");
    assert_string_equal(placement.container, "");
    placement_parse_mounts(&placement, "3 0 8:1 /a\\040b/" UID "/containers/app/5f /dev/log rw\n");
    assert_string_equal(placement.container, "app");
    placement = (struct placement){0};
    placement_parse_mounts(&placement, "3 0 8:1 /pods/" UID "/containers/app/5f /dev/log rw\n");
    assert_string_equal(placement.pod, UID);
}

/* `metadata` has ' for ". */
static struct pod make_pod(const char *metadata)
{
    SCOPED_MEMORY char *text = string_format(
        "{'metadata': {'name': 'shop-5d9-x2', 'namespace': 'prod', 'uid': '" UID "', %s}, 'spec': "
        "{'initContainers': [{'name': 'migrate'}, {'name': 'proxy', 'restartPolicy': 'Always'}], "
        "'containers': [{'name': 'app', 'image': 'shop:1'}]}, 'status': {'initContainerStatuses': ["
        "{'name': 'migrate', 'state': {'terminated': {'exitCode': 0}}}, "
        "{'name': 'proxy', 'state': {'terminated': {'exitCode': 0}}}], "
        "'containerStatuses': [{'name': 'app', 'containerID': 'cri-o://" ID "'}]}}",
        metadata);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    json_auto_t *object = json_loads(text, 0, NULL);
    assert_non_null(object);
    struct pod pod;
    pod_init(&pod, object);
    return pod;
}

#define LABELLED "'labels': {'covtrace/record': 'true', 'pod-template-hash': '5d9'}"
#define ANNOTATED(annotations) LABELLED ", 'annotations': {" annotations "}"
#define OWNED(kind, name)                                                                          \
    LABELLED ", 'ownerReferences': [{'controller': true, 'kind': '" kind "', 'name': '" name "'}]"

static void only_pods_that_opt_in_are_chosen(void **state)
{
    (void)state;
    static const struct {
        const char *metadata;
        size_t count;
        const char *problem;
    } cases[] = {
        {"'labels': {}", 0, NULL},
        {"'annotations': {'covtrace/level': 'nonsense'}", 0, NULL},
        {LABELLED, 2, NULL},
        {"'annotations': {'covtrace/record': ' True\\n'}", 2, NULL},
        {ANNOTATED("'covtrace/record': 'false'"), 0, NULL},
        {"'labels': {'covtrace/record': 'false'}, 'annotations': {'covtrace/record': 'true'}", 0,
         NULL},
        {ANNOTATED("'covtrace/containers': 'app, migrate,'"), 1, NULL},
        {"'labels': {'covtrace/record': 'yes'}", 0, "covtrace/record is 'yes'"},
        {ANNOTATED("'covtrace/containers': 'ap'"), 0, "names 'ap'"},
        {ANNOTATED("'covtrace/includes': 'a'"), 0, "no annotation covtrace/includes"},
        {ANNOTATED("'covtrace/include': '[\\'a\\']'"), 0, "without quotes"},
        {ANNOTATED("'covtrace/profile': '1000'"), 0, "up to 999"},
        {ANNOTATED("'covtrace/level': 'none'"), 0, "nothing to do"},
        {ANNOTATED("'covtrace/workload': '../\\u001b'"), 0, "is '../?'"},
        {ANNOTATED("'kubernetes.io/config.mirror': '" HALF "'"), 0, "static pod"},
        {OWNED("Thing", "a{b}"), 0, "will not do"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        SCOPED(pod_deinit) struct pod pod = make_pod(cases[index].metadata);
        size_t count = 0;
        array_each(container, pod.containers)
            count += !container->is_done;
        assert_int_equal(count, cases[index].count);
        assert_true(cases[index].problem ? pod.problem && strstr(pod.problem, cases[index].problem)
                                         : !pod.problem);
    }
}

static void workloads_are_named_after_their_controllers(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {LABELLED, "shop-5d9-x2"},
        {OWNED("ReplicaSet", "web-shop-5d9"), "web-shop"},
        {OWNED("ReplicaSet", "web-shop"), "web-shop"},
        {OWNED("StatefulSet", "db-2"), "db-2"},
        {OWNED("Job", "nightly-29000000"), "nightly"},
        {OWNED("Job", "import-2"), "import-2"},
        {ANNOTATED("'covtrace/workload': ' store\\n'"), "store"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        SCOPED(pod_deinit) struct pod pod = make_pod(cases[index][0]);
        assert_string_equal(pod.workload, cases[index][1]);
    }
}

static void a_recording_is_one_way_of_recording_one_container(void **state)
{
    (void)state;
    SCOPED(pod_deinit) struct pod one = make_pod(ANNOTATED("'covtrace/include': 'a,b'"));
    SCOPED(pod_deinit) struct pod same = make_pod(ANNOTATED("'covtrace/include': 'a\\r\\n b\\n'"));
    SCOPED(pod_deinit) struct pod other = make_pod(ANNOTATED("'covtrace/include': 'a'"));
    const char *id = field_text(one.containers[2].recording, "id");
    assert_string_equal(one.containers[2].id, ID);
    assert_string_equal(field_text(same.containers[2].recording, "id"), id);
    assert_string_not_equal(field_text(one.containers[0].recording, "id"), id);
    assert_string_not_equal(field_text(other.containers[2].recording, "id"), id);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cgroups_of_every_runtime_are_read),
        cmocka_unit_test(the_name_comes_from_the_pods_own_log),
        cmocka_unit_test(only_pods_that_opt_in_are_chosen),
        cmocka_unit_test(workloads_are_named_after_their_controllers),
        cmocka_unit_test(a_recording_is_one_way_of_recording_one_container),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
