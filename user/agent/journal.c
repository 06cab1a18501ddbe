/* The pages of gaps. */
#include "user/agent/journal.h"

#include <sys/param.h>

#include "base/clock.h"
#include "user/agent/fields.h"
#include "user/agent/gap_json.h"

static const char *const names[] = {"id", "namespace", "workload", "container", "image"};

struct journal_page {
    json_t *about;
    struct gap *gaps;
    int64_t opened;
    int64_t saw_start; /* when it first did, or 0 */
    bool missed_start;
};

static bool is_about(const struct journal_page *page, json_t *about)
{
    for (size_t index = 0; index < COUNT_OF(names); index++)
        if (!field_is(page->about, field_text(about, names[index]), names[index]))
            return false;
    return true;
}

static struct journal_page *find(const struct journal *journal, json_t *about)
{
    array_each(page, journal->pages)
        if (is_about(page, about))
            return page;
    return NULL;
}

static struct journal_page *page_of(struct journal *journal, json_t *about)
{
    struct journal_page *known = find(journal, about);
    if (known)
        return known;
    struct journal_page page = {.about = json_object(), .opened = clock_wall()};
    for (size_t index = 0; index < COUNT_OF(names); index++)
        json_object_set(page.about, names[index], field(about, names[index]));
    arrput(journal->pages, page);
    return &arrlast(journal->pages);
}

static void forget_start_after(struct journal_page *page, int64_t until)
{
    if (page->saw_start <= until)
        return;
    page->saw_start = 0;
    page->missed_start = true;
}

void journal_init(struct journal *journal, const char *node, json_t *stored, int64_t until)
{
    *journal = (struct journal){.node = node};
    page_of(journal, NULL);
    each_element(row, field(stored, "pages")) {
        struct journal_page *page = page_of(journal, row);
        gaps_from_json(&page->gaps, field(row, "gaps"), node);
        page->opened = field_number(row, "opened");
        page->saw_start = field_number(row, "saw_start");
        page->missed_start = json_is_true(field(row, "missed_start"));
        forget_start_after(page, until);
    }
    journal->pages->opened = MIN(journal->pages->opened, until ?: NEVER);
}

static void page_deinit(struct journal_page *page)
{
    json_decref(page->about);
    gaps_free(&page->gaps);
}

void journal_deinit(struct journal *journal)
{
    array_each(page, journal->pages)
        page_deinit(page);
    arrfree(journal->pages);
}

void journal_open_page(struct journal *journal, json_t *recording)
{
    page_of(journal, recording);
}

void journal_add(struct journal *journal, json_t *about, const char *cause, int64_t began,
                 int64_t ended)
{
    gaps_add(&page_of(journal, about)->gaps, journal->node, cause, began, MIN(ended, clock_wall()));
    journal->changes++;
}

void journal_see_start(struct journal *journal, json_t *recording)
{
    struct journal_page *page = page_of(journal, recording);
    page->saw_start = page->saw_start ?: clock_wall();
}

void journal_miss_start(struct journal *journal, json_t *recording, int64_t started)
{
    if (started >= journal->pages->opened)
        page_of(journal, recording)->missed_start = true;
}

void journal_lose(struct journal *journal, json_t *recording, int64_t until)
{
    journal_add(journal, recording, "a worker ended before it had stored its hits", until, NEVER);
    forget_start_after(page_of(journal, recording), until);
}

json_t *journal_gaps_of(struct journal *journal, json_t *recording)
{
    json_auto_t *workload = json_pack("{sO sO}", "namespace", field(recording, "namespace"),
                                      "workload", field(recording, "workload"));
    const struct journal_page *own = page_of(journal, recording), *wider = find(journal, workload);
    json_t *gaps = json_object();
    gaps_to_json(gaps, own->gaps, 0);
    gaps_to_json(gaps, wider ? wider->gaps : NULL, own->opened);
    gaps_to_json(gaps, journal->pages->gaps, own->opened);
    return gaps;
}

json_t *journal_to_json(const struct journal *journal)
{
    json_t *rows = json_array();
    array_each(page, journal->pages) {
        json_t *gaps = json_object();
        gaps_to_json(gaps, page->gaps, 0);
        json_t *row = json_pack("{sI sI sb so}", "opened", (json_int_t)page->opened, "saw_start",
                                (json_int_t)page->saw_start, "missed_start", page->missed_start,
                                "gaps", gaps);
        json_object_update(row, page->about);
        json_array_append_new(rows, row);
    }
    return json_pack("{ss so}", "node", journal->node, "pages", rows);
}

void journal_expire(struct journal *journal, int64_t moment,
                    bool (*is_kept)(void *context, const char *id), void *context)
{
    for (size_t index = arrlenu(journal->pages); index-- > 1;) {
        struct journal_page *page = &journal->pages[index];
        int64_t news = page->opened;
        array_each(gap, page->gaps)
            news = MAX(news, gap->ended);
        if (news >= moment || is_kept(context, field_text(page->about, "id")))
            continue;
        page_deinit(page);
        arrdelswap(journal->pages, index);
    }
}
