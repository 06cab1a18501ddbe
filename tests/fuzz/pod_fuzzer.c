/* What a pod controls: its cgroups and mounts as /proc shows them, or its metadata as JSON. */
#include "tests/fuzz/fuzz.h"
#include "user/agent/annotations.h"
#include "user/agent/placement.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_MEMORY char *text = memcpy(memory_allocate(size + 1, 1), data, size);
    struct placement placement;
    placement_parse_cgroups(&placement, text);
    placement_parse_mounts(&placement, text);
    assert(strspn(placement.id, "0123456789abcdef") == strlen(placement.id));
    assert(!strchr(placement.pod, '/') && !strchr(placement.container, '/'));

    json_auto_t *metadata = json_loads(text, 0, NULL);
    json_auto_t *settings = NULL;
    struct error error;
    if (annotations_read(&settings, metadata, &error))
        return 0;
    const char *workload = json_string_value(json_object_get(settings, "workload"));
    assert(!workload || annotations_is_name(workload));
    return 0;
}
