/* The keeper's side of the buffer protocol. */
#include <errno.h>
#include <poll.h>
#include <stdarg.h>

#include "uprobes/keeper/state.h"

/* How long past the deadline of the work in hand a recorder may take to say that it was missed. */
#define ANSWER_GRACE (10 * SECOND)

int keeper_ask(struct keeper *keeper, struct request *request, const char *text,
               struct descriptors *descriptors, struct error *error)
{
    int64_t now = clock_now();
    int64_t deadline = (keeper->deadline > now ? keeper->deadline : now) + ANSWER_GRACE;
    snprintf(request->text, sizeof(request->text), "%s", text ? text : "");
    int failed = keeper->requests < 0 ||
                 protocol_send_request(keeper->requests, request, descriptors, deadline);
    if (descriptors)
        descriptors_close(descriptors);
    if (failed ||
        protocol_receive_answer(keeper->requests, keeper->answer, descriptors, deadline)) {
        /* A late answer would be taken for the next one, so a silent recorder is a lost one. */
        if (keeper->requests >= 0)
            close(take(keeper->requests, -1));
        keeper->stopping = true;
        return fail(error, ERROR_TIMED_OUT, "the recorder does not answer");
    }
    *error = keeper->answer->refusal;
    return error->kind == ERROR_NONE ? 0 : -1;
}

void keeper_tell(struct keeper *keeper, struct request *request, const char *text)
{
    struct error ignored;
    keeper_ask(keeper, request, text, NULL, &ignored);
}

void keeper_note(struct keeper *keeper, const char *format, ...)
{
    char note[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(note, sizeof(note), format, arguments);
    va_end(arguments);
    keeper_tell(keeper, &(struct request){.verb = VERB_NOTE}, note);
}

bool keeper_is_cancelled(struct keeper *keeper)
{
    if (descriptor_wait(keeper->commands, POLLRDHUP, 0))
        keeper->stopping = true;
    return keeper->stopping;
}
