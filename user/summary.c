/* The one call of libcovtrace that joins the recorder to the reports, which know nothing of it. */
#include "user/reports/summary.h"

#include "user/recorder/recorder.h"

void covtrace_print_summary(struct covtrace *recording, FILE *stream)
{
    LOCK_RECORDER(recording);
    if (recording->phase == COVTRACE_RECORDING)
        saving_refresh(recording);
    summary_print(stream, &recording->recording);
}
