/* When a recording in progress is written out. */
#include <sys/param.h>

#include "user/recorder/recorder.h"

#define CHECKPOINT_INTERVAL (2 * SECOND)
/* With no new hit there is only the time watched to bring up to date. */
#define IDLE_CHECKPOINT_INTERVAL (60 * SECOND)

enum {
    /* Checkpoints take no more than one part in this many of the time. */
    CHECKPOINT_SHARE = 10,
};

/* Brings the recording in memory up to this moment. */
void saving_refresh(struct covtrace *recorder)
{
    hits_collect(recorder);
    hits_apply_reasons(recorder);
    tallies_publish(recorder);
    if (recorder->phase != COVTRACE_ENDED)
        recorder->recording.ended = clock_wall();
    processes_publish(recorder);
}

void saving_checkpoint_if_due(struct covtrace *recorder)
{
    int64_t began = clock_now();
    if (!recorder->writer || !recorder->armed || !recorder_has_results(recorder) ||
        began < recorder->next_checkpoint ||
        (!recorder->unsaved && began - recorder->last_checkpoint < IDLE_CHECKPOINT_INTERVAL))
        return;
    saving_refresh(recorder);
    struct error error;
    recorder->unsaved = store_writer_checkpoint(recorder->writer, &recorder->recording, &error);
    if (recorder->unsaved)
        recorder_note(recorder, "a checkpoint failed: %s", error.message);
    recorder->last_checkpoint = clock_now();
    recorder->next_checkpoint =
        began + MAX(CHECKPOINT_INTERVAL, (recorder->last_checkpoint - began) * CHECKPOINT_SHARE);
}
