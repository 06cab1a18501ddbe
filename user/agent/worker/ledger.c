/* Adds a live recording to the stored one. */
#include "user/agent/worker/ledger.h"

#include <errno.h>
#include <malloc.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "user/agent/archive.h"
#include "user/agent/fields.h"
#include "user/agent/gap_json.h"
#include "user/reports/coverage.h"
#include "user/store/merge.h"
#include "user/store/store.h"

static int read_file(struct recording *recording, int file, struct error *error)
{
    SCOPED_MEMORY char *path = string_format("/proc/self/fd/%d", file);
    return store_read(recording, path, error);
}

static json_t *describe_tally(struct tally tally)
{
    return json_pack("{sI sI sI}", "hit", (json_int_t)tally.hit, "not_hit",
                     (json_int_t)tally.missed, "unobserved", (json_int_t)tally.unobserved);
}

static void count(struct ledger *ledger, const struct recording *recording)
{
    SCOPED(coverage_deinit) struct coverage coverage = {0};
    if (coverage_init(&coverage, recording, &(struct coverage_options){0}, &(struct error){0}))
        return;
    json_t *totals = json_pack("{so so so}", "lines", describe_tally(coverage.line_tally),
                               "functions", describe_tally(coverage.function_tally), "branches",
                               describe_tally(coverage.branch_tally));
    json_decref(take(ledger->totals, totals));
}

int ledger_init(struct ledger *ledger, json_t *orders, char **news, struct error *error)
{
    const char *folder = field_text(orders, "folder"), *id = field_text(orders, "recording", "id");
    *ledger = (struct ledger){.orders = orders, .earlier = archive_open(folder, id)};
    if (ledger->earlier < 0)
        return errno == ENOENT ? 0 : fail_errno(error, "cannot read %s/%s.db", folder, id);
    SCOPED(recording_deinit) struct recording earlier = {0};
    if (read_file(&earlier, ledger->earlier, error) == 0) {
        count(ledger, &earlier);
        return 0;
    }
    if (error->kind == ERROR_SYSTEM)
        return -1;
    close(take(ledger->earlier, -1));
    SCOPED_MEMORY char *aside = archive_set_aside(folder, id);
    *news = string_format("its stored recording is damaged or of another version, and is kept as "
                          "%s; a new one begins",
                          aside);
    return 0;
}

void ledger_deinit(struct ledger *ledger)
{
    guard_close(&ledger->earlier);
    json_decref(ledger->totals);
    gaps_free(&ledger->gaps);
}

bool ledger_add_gaps(struct ledger *ledger, json_t *gaps)
{
    size_t known = arrlenu(ledger->gaps);
    gaps_from_json(&ledger->gaps, gaps, field_text(ledger->orders, "node"));
    return arrlenu(ledger->gaps) != known;
}

/* The store writes to a path or to standard output, and a full disk must not stop a fetch. */
static int capture_output(struct error *error)
{
    SCOPED_DESCRIPTOR int file = memfd_create("recording", MFD_CLOEXEC);
    if (file < 0 || dup2(file, STDOUT_FILENO) < 0)
        return fail_errno(error, "cannot make a file in memory");
    return take(file, -1);
}

/* The agent's host name is its pod's, which changes. */
static void annotate(struct recording *recording, const struct ledger *ledger)
{
    const char *node = field_text(ledger->orders, "node");
    array_each(process, recording->processes)
        free(take(process->host, string_copy(node)));
    array_each(gap, recording->gaps)
        free(take(gap->host, string_copy(node)));
    json_auto_t *copy = json_object();
    gaps_to_json(copy, ledger->gaps, 0);
    gaps_from_json(&recording->gaps, copy, node);
}

static int add_up(struct ledger *ledger, int own, struct error *error)
{
    SCOPED(recording_deinit) struct recording whole = {0};
    SCOPED(recording_deinit) struct recording earlier = {0};
    if (read_file(&whole, own, error) ||
        (ledger->earlier >= 0 && read_file(&earlier, ledger->earlier, error)))
        return -1;
    annotate(&whole, ledger);
    if (ledger->earlier >= 0)
        recording_merge(&whole, &earlier);
    count(ledger, &whole);
    SCOPED_DESCRIPTOR int sum = capture_output(error);
    return sum < 0 || store_write(&whole, LEDGER_OUTPUT, error) ? -1 : take(sum, -1);
}

int ledger_sum(struct ledger *ledger, struct covtrace *recording, struct error *error)
{
    SCOPED_DESCRIPTOR int own = capture_output(error);
    if (own < 0 || covtrace_snapshot(recording, LEDGER_OUTPUT, (struct covtrace_error *)error))
        return -1;
    int sum = add_up(ledger, own, error);
    malloc_trim(0);
    return sum;
}

/* A recording that fails still writes what it has. */
int ledger_stop(struct ledger *ledger, struct covtrace *recording, struct error *error)
{
    SCOPED_DESCRIPTOR int own = capture_output(error);
    covtrace_stop(recording, (struct covtrace_error *)error);
    return own >= 0 && lseek(own, 0, SEEK_END) > 0 ? add_up(ledger, own, error) : -1;
}

int ledger_store(const struct ledger *ledger, int sum, struct error *error)
{
    json_auto_t *description = json_copy(field(ledger->orders, "recording"));
    json_object_set(description, "totals", ledger->totals);
    json_object_set_new(description, "saved", json_integer(clock_wall() / SECOND));
    return archive_store(field_text(ledger->orders, "folder"), description, sum,
                         field_number(ledger->orders, "disk_limit"), error);
}
