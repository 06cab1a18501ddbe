/* Times what the recorder waits for: the final write, the summary, a span and a checkpoint. */
#include "user/store/store.h"

#include "base/clock.h"
#include "base/memory.h"
#include "user/reports/summary.h"

enum {
    SPAN_POINTS = 5000,
    SPANS = 10000,
    SPANS_IN_CHECKPOINT = 100,
};

static double lap(int64_t *since)
{
    int64_t began = take(*since, clock_now());
    return (double)(*since - began) / MILLISECOND;
}

static int time_finish(const struct recording *recording, struct error *error)
{
    struct store_writer *writer;
    SCOPED_STREAM FILE *nowhere = fopen("/dev/null", "w");
    int64_t since = clock_now();
    if (store_writer_open(&writer, "timed.db", error))
        return -1;
    int status = store_writer_checkpoint(writer, recording, error);
    printf("first_save %f\n", lap(&since));
    status = status ?: store_writer_finish(writer, recording, error);
    store_writer_close(writer);
    printf("later_save %f\n", lap(&since));
    summary_print(nowhere, recording);
    printf("summary %f\n", lap(&since));
    return status;
}

/* Runs of eight points at the same places, as requests have, of which one in ten is elsewhere. */
static void choose_points(uint32_t **points, size_t count, unsigned *seed)
{
    size_t stride = count / (SPAN_POINTS / 8);
    arrfree(*points);
    for (size_t run = 0; run < SPAN_POINTS / 8; run++) {
        size_t first = run * stride + (rand_r(seed) % 10 ? 0 : rand_r(seed) % (stride - 8));
        for (size_t point = first; point < first + 8; point++)
            arrput(*points, point);
    }
}

static int time_spans(const struct recording *recording, struct error *error)
{
    struct store_writer *writer;
    if (store_writer_open(&writer, "timed.db", error))
        return -1;
    SCOPED_ARRAY struct span_hits *hits = NULL;
    arrput(hits, (struct span_hits){0});
    double adding = 0, checkpoint = 0;
    int status = 0;
    for (unsigned span = 1, seed = 1; span <= SPANS && !status; span++) {
        SCOPED_MEMORY char *name = string_format("request %u", span);
        choose_points(&hits->points, arrlenu(recording->modules->states), &seed);
        int64_t since = clock_now();
        status = store_writer_add_span(writer, &(struct recorded_span){name, hits}, error);
        adding += lap(&since);
        if (span % SPANS_IN_CHECKPOINT == 0) {
            status = status ?: store_writer_checkpoint(writer, recording, error);
            checkpoint = lap(&since);
        }
    }
    printf("span %f\nlast_checkpoint %f\n", adding / SPANS, checkpoint);
    arrfree(hits->points);
    store_writer_close(writer);
    return status;
}

/* Takes a recording of a large program, and prints milliseconds. A further argument adds spans. */
int main(int count, char **arguments)
{
    struct error error = {.message = "name a recording"};
    SCOPED(recording_deinit) struct recording recording = {0};
    if (count > 1 && !store_read(&recording, arguments[1], &error)) {
        /* gcc writes no checksums, so the store has to take them. */
        array_each(file, recording.modules->layout.files)
            file->has_checksum = false;
        printf("points %zu\n", arrlenu(recording.modules->states));
        if (!(count > 2 ? time_spans : time_finish)(&recording, &error))
            return EXIT_SUCCESS;
    }
    fprintf(stderr, "%s\n", error.message);
    return EXIT_FAILURE;
}
