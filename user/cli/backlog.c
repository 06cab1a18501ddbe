/* A bounded queue of text in front of a stream. */
#include "user/cli/backlog.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"

enum {
    BACKLOG_LIMIT = 16 << 20,
};

struct backlog {
    FILE *stream;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    char *waiting;
    bool is_closing;
    int failure; /* the errno of the first write that failed */
};

/* NULL once the backlog is closing and empty. */
static char *take_waiting(struct backlog *backlog)
{
    pthread_mutex_lock(&backlog->lock);
    while (!backlog->waiting && !backlog->is_closing)
        pthread_cond_wait(&backlog->changed, &backlog->lock);
    char *text = take(backlog->waiting, NULL);
    pthread_mutex_unlock(&backlog->lock);
    return text;
}

static void *write_all(void *context)
{
    struct backlog *backlog = context;
    for (char *text; (text = take_waiting(backlog));) {
        if (!backlog->failure &&
            (!fwrite(text, arrlenu(text), 1, backlog->stream) || fflush(backlog->stream))) {
            backlog->failure = errno;
            kill(getpid(), SIGPIPE);
        }
        arrfree(text);
    }
    return NULL;
}

struct backlog *backlog_open(FILE *stream)
{
    SCOPED_MEMORY struct backlog *backlog = memory_allocate(1, sizeof(*backlog));
    *backlog = (struct backlog){
        .stream = stream, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return thread_start(&backlog->thread, write_all, backlog) ? NULL : take(backlog, NULL);
}

bool backlog_add(struct backlog *backlog, const char *text, size_t size)
{
    pthread_mutex_lock(&backlog->lock);
    bool fits = arrlenu(backlog->waiting) + size <= BACKLOG_LIMIT;
    if (fits)
        memcpy(arraddnptr(backlog->waiting, size), text, size);
    pthread_cond_signal(&backlog->changed);
    pthread_mutex_unlock(&backlog->lock);
    return fits;
}

int backlog_close(struct backlog *backlog)
{
    if (!backlog)
        return 0;
    pthread_mutex_lock(&backlog->lock);
    backlog->is_closing = true;
    pthread_cond_signal(&backlog->changed);
    pthread_mutex_unlock(&backlog->lock);
    pthread_join(backlog->thread, NULL);
    int failure = backlog->failure;
    free(backlog);
    return failure;
}
