/* A unified diff, as --patch and --affected use it on a small recording. */
#include "tests/fuzz/fuzz.h"
#include "user/reports/questions.h"

enum {
    LINES = 20,
};

static struct recording make_recording(void)
{
    struct recorded_module module = {
        .path = string_copy("/bin/x"), .identity = string_copy("x"), .level = LEVEL_LINE};
    struct layout *layout = &module.layout;
    arrput(layout->files, (struct layout_file){.path = string_copy("/none/a.c")});
    arrput(layout->methods, ((struct layout_method){string_copy("f"), string_copy("f"), 0, 2}));
    arrput(layout->scopes, ((struct layout_scope){0, LAYOUT_NONE}));
    for (uint32_t line = 2; line < LINES; line += 2) {
        arrput(layout->points, ((struct layout_point){line, 1, 0, 0, line}));
        arrput(module.states, line % 3);
    }
    struct recording recording = {0};
    arrput(recording.modules, module);
    span_set_name(&recording.spans, "test");
    return recording;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_DESCRIPTOR int descriptor = fuzz_file(data, size);
    SCOPED_MEMORY char *path = string_format("/dev/fd/%d", descriptor);
    SCOPED(patch_free) struct patch_file *patch = NULL;
    struct error error;
    if (patch_read(&patch, path, &error))
        return 0;
    array_each(file, patch) {
        fuzz_check_ranges(file->before.lines);
        fuzz_check_ranges(file->after.lines);
    }
    SCOPED(recording_deinit) struct recording recording = make_recording();
    for (int narrows = 0; narrows < 2; narrows++) {
        SCOPED(coverage_deinit) struct coverage coverage = {0};
        struct coverage_options options = {.keeps_patch_only = narrows, .patch = patch};
        struct answer answer = {.stream = fuzz_sink()};
        if (coverage_init(&coverage, &recording, &options, &error) == 0 && !narrows)
            answer_affected(&answer, &coverage, patch, &error);
        strings_free(answer.doubts);
    }
    return 0;
}
