/* The keeper's main thread: it attaches, serves until the end, and takes everything down. */
#include <bpf/libbpf.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include "hits.skel.h"
#include "uprobes/keeper/closer.h"
#include "uprobes/keeper/locks.h"

#define TICK (250 * MILLISECOND)

enum {
    TICKS_PER_SECOND = SECOND / TICK,
    TICKS_PER_AUDIT = 5 * TICKS_PER_SECOND,
};

static int start(struct keeper *keeper, struct error *error)
{
    if (!keeper->options.pooled && attach_await_others(keeper, keeper->options.pid, error))
        return -1;
    if (programs_load(keeper, error) || retire_start(keeper, error) || holds_start(keeper, error))
        return -1;
    if (keeper->options.pooled) {
        attach_finish(keeper);
        return 0;
    }
    return keeper->options.launched ? attach_launched(keeper, error)
                                    : attach_running(keeper, error);
}

static void obey(struct keeper *keeper)
{
    struct request command;
    if (protocol_receive_request(keeper->commands, &command, NULL, 0)) {
        keeper->stopping = true;
        return;
    }
    if (command.verb == VERB_ADD_PROCESS)
        pool_add(keeper, &command);
    else if (command.verb == VERB_COLLECT)
        homes_collect(keeper);
    else
        marks_end_span(keeper, command.end_span.boundary, 0, command.text);
    protocol_send_request(keeper->commands, &command, NULL, 0);
}

/* One process at a time, so that the cost does not grow with the family. */
static void audit_next(struct keeper *keeper)
{
    if (!hmlen(keeper->members))
        return;
    struct member *member = keeper->members[keeper->next_audit++ % hmlenu(keeper->members)].value;
    if (process_live_thread(member->pid) < 0)
        family_remove_dead(keeper);
    else
        member_audit(keeper, member);
}

/* A snapshot or a checkpoint may be read long before the end. */
static void doubt_after_drops(struct keeper *keeper)
{
    if (keeper->buffer.counters->dropped_notices)
        array_each(module, keeper->modules)
            module_give_up(*module, POINT_PROCESS_MISSED);
}

static void tick(struct keeper *keeper, uint64_t number)
{
    doubt_after_drops(keeper);
    scopes_review(keeper);
    homes_collect(keeper);
    if (keeper->options.pooled)
        pool_tend(keeper);
    if (number % TICKS_PER_SECOND == 0 && keeper->options.entry_limit)
        marks_resume_entries(keeper);
    if (number % TICKS_PER_AUDIT == 0)
        audit_next(keeper);
}

static void on_wake(struct keeper *keeper)
{
    eventfd_read(keeper->wake, &(eventfd_t){0});
    pthread_mutex_lock(&keeper->text_lock);
    bool wanted = take(keeper->relink_wanted, false);
    bool stubs_wanted = take(keeper->stubs_wanted_at, 0);
    pthread_mutex_unlock(&keeper->text_lock);
    if (wanted)
        scopes_shrink(keeper);
    if (stubs_wanted)
        promotion_run(keeper);
}

static void serve(struct keeper *keeper)
{
    sigset_t lease_signal;
    sigemptyset(&lease_signal);
    sigaddset(&lease_signal, SIGIO);
    SCOPED_DESCRIPTOR int leases = signalfd(-1, &lease_signal, SFD_NONBLOCK);
    struct pollfd sources[] = {
        {keeper->commands, POLLIN, 0},
        {keeper->wake, POLLIN, 0},
        {leases, POLLIN, 0},
        {bpf_map__fd(keeper->bpf->maps.notices), POLLIN, 0},
    };
    /* A pool runs for weeks, so its idle wake-ups count. */
    int step = keeper->options.pooled ? TICKS_PER_SECOND : 1;
    int64_t next_tick = clock_now() + step * TICK;
    for (uint64_t ticks = 0; !keeper->stopping && !family_has_ended(keeper);) {
        pthread_mutex_unlock(&keeper->lock);
        poll(sources, COUNT_OF(sources), clock_timeout(next_tick));
        pthread_mutex_lock(&keeper->lock);
        if (keeper->armed)
            keeper->deadline = clock_now() + keeper->options.hold_limit;
        family_catch_up(keeper);
        if (sources[0].revents)
            obey(keeper);
        if (sources[1].revents)
            on_wake(keeper);
        if (sources[2].revents &&
            read(leases, &(struct signalfd_siginfo){0}, sizeof(struct signalfd_siginfo)) > 0)
            scopes_honour_writers(keeper);
        if (clock_now() >= next_tick) {
            tick(keeper, ticks += step);
            next_tick = clock_now() + step * TICK;
        }
    }
}

static void account_for_losses(struct keeper *keeper)
{
    doubt_after_drops(keeper);
    if (keeper->buffer.counters->dropped_notices)
        keeper_note(keeper,
                    "%llu forks, execs, exits or faults came faster than they could be followed",
                    keeper->buffer.counters->dropped_notices);
    if (keeper->buffer.counters->dropped_signals)
        keeper_note(keeper,
                    "%llu signals came faster than they could be followed; if a handler did not "
                    "return, the lines just before its signal may be shown as not hit",
                    keeper->buffer.counters->dropped_signals);
    if (keeper->unwatched.children)
        keeper_note(keeper, "child processes not watched: %u; leave out --no-follow to add them",
                    keeper->unwatched.children);
    if (keeper->unwatched.processes)
        keeper_note(keeper,
                    "forks, execs and library loads that could not be held until armed: %u; "
                    "covtrace needs ptrace for that, and no debugger on the process",
                    keeper->unwatched.processes);
    if (keeper->unwatched.tests)
        keeper_note(keeper, "tests that began before the probes were armed again: %u",
                    keeper->unwatched.tests);
}

static void close_links(struct keeper *keeper)
{
    each_member(member, keeper)
        scope_drop_own(keeper, member, NULL);
    array_each(module, keeper->modules)
        scope_drop_shared(keeper, *module);
}

/* A child that is forked meanwhile may copy breakpoints, so it goes round until there is none. */
static void restore_members(struct keeper *keeper)
{
    enum {
        ROUNDS = 3,
    };
    for (int round = 0; round < ROUNDS; round++) {
        each_member(member, keeper) {
            if (!take(member->restored, true)) {
                member_survey(keeper, member, false);
                member_restore(member);
            }
        }
        family_catch_up(keeper);
    }
}

/*
 * The last audit needs the breakpoints, and comes first. The recorder hears of the end once the
 * targets have their bytes back, and does not wait for the links to close.
 */
static void stop(struct keeper *keeper)
{
    keeper->stopping = true;
    if (keeper->notices) {
        each_member(member, keeper)
            homes_add_thread(keeper, member, true);
        keeper->bpf->bss->catcher_count = 0;
        family_catch_up(keeper);
        each_member(member, keeper)
            if (keeper->armed && keeper->requests >= 0)
                member_audit(keeper, member);
        if (keeper->features & FEATURE_FORCED_WRITES) {
            restore_members(keeper);
        } else {
            close_links(keeper);
            closer_wait(keeper->closer, true);
        }
        holds_finish(keeper);
        eviction_finish(keeper);
        account_for_losses(keeper);
    }
    array_each(module, keeper->modules)
        lock_release(keeper->locks, LOCK_INTEREST, (*module)->inode);
    each_member(member, keeper)
        pool_release(keeper, member);
    lock_release(keeper->locks, LOCK_PATCHED, locks_process_key(keeper->options.pid));
    keeper_tell(keeper, &(struct request){.verb = VERB_CLOSE, .close = {keeper->buffer_id}}, NULL);

    close_links(keeper);
    programs_detach(keeper);
    closer_wait(keeper->closer, false);
}

void keeper_serve(struct keeper *keeper)
{
    pthread_mutex_init(&keeper->lock, NULL);
    pthread_mutex_init(&keeper->text_lock, NULL);
    keeper->answer = memory_allocate(1, sizeof(*keeper->answer));
    keeper->closer = closer_create();
    keeper->wake = eventfd(0, EFD_NONBLOCK);
    keeper->locks = locks_open();
    keeper->tracefs = -1;
    keeper->records_all = keeper->options.counts || keeper->options.has_spans;
    keeper->buffer_id = NO_RECORD;
    keeper->deadline = keeper->options.deadline;

    pthread_mutex_lock(&keeper->lock);
    struct error error;
    if (start(keeper, &error) == 0)
        serve(keeper);
    else if (!keeper_is_cancelled(keeper))
        keeper_tell(keeper, &(struct request){.verb = VERB_FAIL, .fail = {error.kind}},
                    error.message);
    stop(keeper);
}
