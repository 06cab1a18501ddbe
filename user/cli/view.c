/* Progress and live totals. */
#include "user/cli/view.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "user/cli/cli.h"

#define SLOW_ATTACH (500 * MILLISECOND)
#define REDRAW_INTERVAL (100 * MILLISECOND)
#define LOG_INTERVAL (3 * SECOND)

enum {
    RECENT_COUNT = 8,
};

struct view {
    bool terminal, live;
    int64_t next;
    int lines; /* on the screen */
    pthread_mutex_t lock;
    char *recent[RECENT_COUNT];
    size_t hits;
};

static void on_method(void *context, const struct covtrace_method *method)
{
    struct view *view = context;
    pthread_mutex_lock(&view->lock);
    char **slot = &view->recent[view->hits++ % RECENT_COUNT];
    free(take(*slot, text_printable(method->title)));
    pthread_mutex_unlock(&view->lock);
}

struct view *view_create(struct covtrace *recording, bool live)
{
    struct view *view = memory_allocate(1, sizeof(*view));
    view->terminal = isatty(STDERR_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0;
    view->live = live && view->terminal;
    view->next = clock_now() + (view->terminal ? SLOW_ATTACH : LOG_INTERVAL);
    pthread_mutex_init(&view->lock, NULL);
    struct covtrace_callbacks callbacks = {sizeof(callbacks), view, .method = on_method};
    if (view->live)
        covtrace_add_consumer(recording, &callbacks, NULL, &(struct covtrace_error){0});
    return view;
}

/* Wrapping is off while a line is written, so each takes one row however long it is. */
__attribute__((format(printf, 2, 3))) static void draw(struct view *view, const char *format, ...)
{
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    fprintf(stderr, "\033[?7l%s\033[?7h\n", line);
    view->lines++;
}

void view_clear(struct view *view)
{
    if (view->lines)
        fprintf(stderr, "\r\033[%dA\033[J", take(view->lines, 0));
}

static void show_progress(struct view *view, const struct covtrace_status *status)
{
    SCOPED_MEMORY char *progress =
        status->probes_armed
            ? string_format("arming probes: %" PRIu64 " of %" PRIu64, status->probes_armed,
                            status->probes)
            : string_format("reading debug information: %" PRIu64 " modules done", status->modules);
    if (view->terminal)
        draw(view, "covtrace: %s", progress);
    else
        cli_say("%s", progress);
}

static double percent(uint64_t part, uint64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void show_totals(struct view *view, const struct covtrace_status *status)
{
    int64_t seconds = status->elapsed_ms / 1000;
    SCOPED_MEMORY char *span = text_printable(status->span);
    draw(view, "  %" PRId64 ":%02" PRId64 "   processes %" PRIu64 "   traps %" PRIu64 "%s%s",
         seconds / 60, seconds % 60, status->processes, status->traps, *span ? "   span " : "",
         span);
    draw(view,
         "  functions %" PRIu64 " of %" PRIu64 " (%.1f%%)   blocks %" PRIu64 " of %" PRIu64
         " (%.1f%%)",
         status->methods_hit, status->methods, percent(status->methods_hit, status->methods),
         status->probes_hit, status->probes, percent(status->probes_hit, status->probes));
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    pthread_mutex_lock(&view->lock);
    for (size_t age = 1; age <= RECENT_COUNT && age <= view->hits; age++)
        if (!window.ws_row || view->lines + 1 < window.ws_row)
            draw(view, "  %-9s %s", age == 1 ? "last hit" : "",
                 view->recent[(view->hits - age) % RECENT_COUNT]);
    pthread_mutex_unlock(&view->lock);
}

void view_update(struct view *view, const struct covtrace_status *status)
{
    if (clock_now() < view->next)
        return;
    view->next = clock_now() + (view->terminal ? REDRAW_INTERVAL : LOG_INTERVAL);
    view_clear(view);
    if (status->phase == COVTRACE_ATTACHING)
        show_progress(view, status);
    else if (view->live)
        show_totals(view, status);
}

void view_destroy(struct view *view)
{
    for (size_t index = 0; view && index < RECENT_COUNT; index++)
        free(view->recent[index]);
    free(view);
}
