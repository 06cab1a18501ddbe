/*
 * The keeper's state, and what its parts offer each other.
 *
 * `lock` guards all of it. The main thread takes it for notices, commands and audits, and a hold
 * thread takes it to arm the process that it holds. The retire thread never takes it, so that hot
 * probes are retired while links are being made: it shares only what `text_lock` guards.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/memory.h"
#include "maps/buffers.h"
#include "symbolize/layout.h"
#include "symbolize/process.h"
#include "uprobes/keeper/keeper.h"

/* Whose processes a link arms. */
enum scope {
    SCOPE_PROCESS, /* one: uprobe_multi with a pid */
    SCOPE_FILE,    /* all that map the file: uprobe_multi without a pid */
    SCOPE_FAMILY,  /* the members and their future children: inherited perf events */
};

struct link {
    int *descriptors;
    uint32_t *sites;
    char *event; /* its name in tracefs, for SCOPE_FAMILY */
};

/* The links of one module in one scope. */
struct link_set {
    struct module *module;
    enum scope scope;
    pid_t pid;
    struct link *links;
    bool *linked; /* for each site */
};

/*
 * A file with probe sites. In a pool, the files of one build are twins: they have the `index`, the
 * sites, the slots and the text of the first. One that nobody maps is dormant until the next comes.
 */
struct module {
    char *path;
    size_t index;           /* in keeper->modules */
    int file;               /* -1 while dormant */
    uint64_t device, inode; /* as /proc/PID/maps has them */
    struct site *sites;
    uint32_t first_slot;
    struct slot *slots;
    uint8_t *text; /* the file's bytes around the sites */
    uint64_t text_start, text_end;
    struct link_set *shared; /* SCOPE_FILE or SCOPE_FAMILY; changed under text_lock too */
    bool ever_linked, leased;
    bool overwritten; /* the file is being replaced in place, and its sites mean nothing */
    atomic_bool hurts_stranger; /* one that traps cannot be given its bytes back */
    bool holds_file_lock;       /* other covtraces wait until its file links have closed */
    uint64_t spent_on_forks;    /* in probes linked */
    int64_t next_stranger_search;
    struct units *units; /* NULL if none of it can have stubs */
    bool *swept; /* in the first of a pool's twins: for each site, retired in every member */
};

/* An executable mapping of a module. */
struct image {
    struct module *module;
    uint64_t start, end, offset;
    bool takes_probes; /* the kernel puts none in shared or writable mappings */
};

struct member {
    pid_t pid;
    char name[16];
    bool from_start;
    bool starting;             /* a launched command before its exec */
    bool is_target;            /* its program is selected even if it is one of the system's */
    bool awaits_welcome;       /* a pool has heard of its exec, and has yet to arm it */
    bool outlived_main_thread; /* and is now exiting */
    bool is_claimed;           /* it was added to a pool, which holds its locks */
    bool restored;
    bool has_foreign_stubs; /* that could not be removed, so it must get no probes */
    int64_t suspect_since;  /* when an audit found code that no hold had announced, or 0 */
    int pending_holds;      /* announced, and not yet dealt with */
    uint32_t record;        /* the recorder's id for it, or NO_RECORD */
    struct image *images;
    struct link_set **sets; /* SCOPE_PROCESS */
    struct tenancy *tenancies;
    struct remote_wait *waits;
    pid_t shares_with;              /* the parent whose memory it runs in, or 0 */
    int64_t stubs_due, stubs_retry; /* when it may next be stopped for stubs, and the last wait */
};

#define NO_RECORD UINT32_MAX

struct verdict_key {
    uint64_t device, inode, path_hash;
};

struct left_out {
    struct verdict_key key;
};

struct keeper {
    struct keeper_options options;
    pid_t recorder;
    int requests, commands, locks;
    uint32_t features;
    struct buffer buffer;
    uint32_t buffer_id;
    struct answer *answer;
    struct hits_bpf *bpf;
    struct ring_buffer *notices;
    int tracefs;
    uint32_t link_count;
    struct closer *closer;
    atomic_uint holds_done;
    int wake; /* an eventfd for the main thread */

    pthread_mutex_t lock;
    struct {
        pid_t key;
        struct member *value;
    } * members;
    struct left_out *left_out; /* a set of the files that the recorder refused */
    uint64_t *missed_inodes;   /* of files that ran unseen before they were known */
    uint64_t *runtime_inodes;
    size_t process_set_count;
    struct allocator *allocators; /* by id */
    struct home **homes;          /* by the same; NULL for one that is not in use */
    bool records_all;             /* stubs record what has been seen already, too */
    size_t next_audit;
    uint64_t first_hits_swept;
    int64_t deadline; /* of the work in hand */
    int64_t orphaned_since;
    bool armed, marked, stopping;
    struct {
        uint32_t children, processes, tests;
    } unwatched;

    pthread_mutex_t text_lock;
    struct module **modules;
    bool relink_wanted;
    int64_t stubs_wanted_at;  /* by a hot probe; 0 once the main thread has heard */
    int64_t patience, budget; /* see budget.c */
};

/* requests.c: fails on a refusal or when the recorder is lost. keeper->answer holds the answer. */
int keeper_ask(struct keeper *keeper, struct request *request, const char *text,
               struct descriptors *descriptors, struct error *error);
void keeper_tell(struct keeper *keeper, struct request *request, const char *text);
void keeper_note(struct keeper *keeper, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool keeper_is_cancelled(struct keeper *keeper);

/* programs.c */
int programs_load(struct keeper *keeper, struct error *error);
void programs_detach(struct keeper *keeper);
int programs_set_member(struct keeper *keeper, pid_t pid, uint32_t flags, uint64_t condition);
bool programs_is_followed(struct keeper *keeper, pid_t pid);
bool programs_is_dying(struct keeper *keeper, pid_t pid); /* or gone */

/* modules.c: the module that `mapping` shows, asking the recorder if `may_ask`; else NULL. */
struct module *module_of_mapping(struct keeper *keeper, pid_t thread, const struct mapping *mapping,
                                 bool is_target, bool may_ask);
bool module_is_left_out(struct keeper *keeper, const struct mapping *mapping);
size_t module_find_site(const struct module *module, uint64_t offset); /* the first at or after */
void module_make_dormant(struct keeper *keeper, struct module *module);
void module_give_up(struct module *module, enum point_state reason);
void modules_miss_inode(struct keeper *keeper, uint64_t inode);
bool site_is_watched(const struct module *module, uint32_t site);
bool site_needs_trap(const struct module *module, uint32_t site);

/* links.c */
struct link_set *link_set_create(struct keeper *keeper, struct module *module, enum scope scope,
                                 pid_t pid);
int link_set_fill(struct keeper *keeper, struct link_set *set, struct error *error);
void link_set_shrink(struct keeper *keeper, struct link_set *set);
void link_set_remove(struct keeper *keeper, struct link_set *set, size_t index);
void link_set_close(struct keeper *keeper, struct link_set *set);

/* scopes.c */
struct link_set *scope_of(const struct member *member, const struct module *module);
struct link_set *scope_choose(struct keeper *keeper, struct member *member, struct module *module,
                              bool forked);
bool scope_is_needed(struct keeper *keeper, const struct module *module);
void scope_drop_own(struct keeper *keeper, struct member *member, const struct module *only);
void scope_drop_shared(struct keeper *keeper, struct module *module);
bool scope_wait_for_others(struct keeper *keeper, const struct module *module);
void scopes_review(struct keeper *keeper);
void scopes_honour_writers(struct keeper *keeper);
void scopes_shrink(struct keeper *keeper);

/* cover.c */
enum arrival {
    ARRIVAL_ATTACH, /* running, and the recording has not begun */
    ARRIVAL_FORK,   /* held before its first instruction */
    ARRIVAL_LOAD,   /* held before the first instruction of its new code */
    ARRIVAL_LATE,   /* it has run unheld */
};
bool member_survey(struct keeper *keeper, struct member *member, bool may_ask);
int member_cover(struct keeper *keeper, struct member *member, enum arrival arrival,
                 struct error *error);
void member_find_other_tracers(struct keeper *keeper, struct member *member);
void member_audit(struct keeper *keeper, struct member *member);
void member_restore(const struct member *member);

/* family.c */
struct member *family_find(struct keeper *keeper, pid_t pid);
struct member *family_add(struct keeper *keeper, pid_t pid);
void family_announce(struct keeper *keeper, struct member *member);
int family_on_notice(void *context, void *record, size_t size);
void family_remove_dead(struct keeper *keeper);
void family_catch_up(struct keeper *keeper);
bool family_has_ended(struct keeper *keeper);

/* attach.c */
int attach_claim(int locks, pid_t pid, struct error *error);
int attach_await_others(struct keeper *keeper, pid_t pid, struct error *error);
void attach_plan(struct keeper *keeper, pid_t root, bool is_target);
void attach_enrol(struct keeper *keeper, pid_t root);
int attach_arm(struct keeper *keeper, pid_t root, struct error *error);
int attach_running(struct keeper *keeper, struct error *error);
int attach_launched(struct keeper *keeper, struct error *error);
void attach_finish(struct keeper *keeper);

/* running.c */
int running_widen(struct keeper *keeper, const pid_t *pids, struct error *error);

/* pool.c */
void pool_add(struct keeper *keeper, struct request *command);
struct member *pool_admit(struct keeper *keeper, pid_t pid, uint32_t flags);
void pool_welcome(struct keeper *keeper, pid_t pid, bool in_time);
void pool_tell_gap(struct keeper *keeper, const struct notice *exec);
void pool_release(struct keeper *keeper, const struct member *member);
void pool_tend(struct keeper *keeper);

/* holds.c, arrivals.c */
struct catch
{
    struct notice notice;
    bool in_time;    /* the thread is stopped, and ran nothing since the notice */
    bool is_stopped; /* by the calling thread */
    uint64_t mapped; /* NOTICE_LOAD: the address that the mmap returned */
};
int holds_start(struct keeper *keeper, struct error *error);
void holds_finish(struct keeper *keeper);
void arrival_handle(struct keeper *keeper, const struct catch *caught);

/* retire.c */
int retire_start(struct keeper *keeper, struct error *error);

/* serve.c: the keeper's whole life. */
void keeper_serve(struct keeper *keeper);

/* marks.c */
void marks_end_span(struct keeper *keeper, enum boundary boundary, uint32_t slot, const char *name);
void marks_resume_entries(struct keeper *keeper);
void marks_begin_tallies(struct keeper *keeper);

/* budget.c: budget_review() is for the retire thread, under text_lock. */
bool budget_wants_more(const struct keeper *keeper, const struct module *module, uint32_t site);
void budget_review(struct keeper *keeper, struct module *module, uint32_t site);
void budget_count_by(struct keeper *keeper, const struct module *module, bool by_file_links);
void budget_forget(struct keeper *keeper, const struct module *module);

/* homes.c */
void homes_inherit(struct keeper *keeper, struct member *child, const struct member *parent);
void homes_add_thread(struct keeper *keeper, const struct member *member, bool in_time);
void homes_leave_all(struct keeper *keeper, struct member *member); /* its memory is gone */
void homes_collect(struct keeper *keeper);
bool homes_replace_probe(const struct member *member, const struct module *module, uint32_t site);
uint64_t homes_translate(const struct member *member, uint64_t address); /* out of a stub */

/* promotion.c and eviction.c: those that stop a process read notices, so members may go. */
void promotion_run(struct keeper *keeper);
void promotion_welcome(struct keeper *keeper, struct member *member, pid_t held);
void promotion_check(const struct member *member); /* for what has neither stub nor probe */
bool promotion_is_even(struct keeper *keeper, const struct module *module); /* all have its stubs */
void promotion_record_all(struct keeper *keeper);
int eviction_clear(struct keeper *keeper, pid_t pid, pid_t held, struct error *error); /* others' */
bool eviction_is_due(const struct member *member, const struct mapping *mapping);
void eviction_audit(struct member *member, bool is_loading);
void eviction_finish(struct keeper *keeper);

#define each_member(each, keeper)                                                                  \
    for (ptrdiff_t at = 0; at < hmlen((keeper)->members); at++)                                    \
        for (struct member * (each) = (keeper)->members[at].value; each; (each) = NULL)
