/* Loads bpf/stacks.bpf.c, and gives each thread of the target a CPU clock that runs it. */
#include "user/profiler/sampler.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/clock.h"
#include "base/memory.h"
#include "stacks.skel.h"
#include "symbolize/process.h"

enum {
    ATTACH_ROUND_LIMIT = 6,
    POOL_RING_BYTES_PER_HERTZ = 4 << 10, /* 4 s of stacks with 120 frames */
    SMALLEST_RING_SIZE = 256 << 10,
};

struct sampler {
    const struct profiler_options *options;
    struct stacks_bpf *object;
    struct ring_buffer *ring;
    sampler_callback *on_record;
    void *context;
    struct bpf_link **links;
    struct {
        pid_t key;
        int value; /* its clock, or -1 */
        pid_t root;
    } * threads;
    pid_t root; /* of the family that is being added */
};

static int deliver(void *context, void *data, size_t size)
{
    const struct sampler *sampler = context;
    if (size == record_size(data))
        sampler->on_record(sampler->context, data);
    return 0;
}

static int run_once(const struct bpf_program *program)
{
    LIBBPF_OPTS(bpf_test_run_opts, options);
    return bpf_prog_test_run_opts(bpf_program__fd(program), &options);
}

bool sampler_identify(struct sampler *sampler, const void *start, struct stack_query *answer)
{
    struct stack_query *query = &sampler->object->bss->query;
    *query = (struct stack_query){.address = (uintptr_t)start};
    if (run_once(sampler->object->progs.identify))
        return false;
    *answer = *query;
    return answer->start == answer->address && answer->number;
}

/* A pool keeps its ring for weeks, so that holds only some seconds of samples from every CPU. */
static uint32_t ring_size(const struct profiler_options *options)
{
    if (options->pid || options->source != PROFILER_CPU)
        return STACK_RING_SIZE;
    long wanted = sysconf(_SC_NPROCESSORS_ONLN) * options->frequency * POOL_RING_BYTES_PER_HERTZ;
    uint32_t size = STACK_RING_SIZE;
    while (size / 2 >= wanted && size > SMALLEST_RING_SIZE)
        size /= 2;
    return size;
}

/* Each program costs time in the verifier, so only those that the source needs are loaded. */
static int configure(struct stacks_bpf *object, const struct profiler_options *options)
{
    bool at_probes = options->source == PROFILER_PROBES;
    object->rodata->with_kernel_frames = options->kernel_frames;
    object->rodata->with_waits = options->source == PROFILER_WAITS;
    object->rodata->from_exec = options->command;
    bpf_map__set_max_entries(object->maps.records, ring_size(options));
    bpf_program__set_autoload(object->progs.on_tick, options->source == PROFILER_CPU);
    bpf_program__set_autoload(object->progs.on_switch, options->source == PROFILER_WAITS);
    bpf_program__set_autoload(object->progs.on_probe, at_probes);
    if (!at_probes)
        return 0;
    bpf_program__set_expected_attach_type(object->progs.on_probe, options->probes.attach_type);
    return bpf_map__reuse_fd(object->maps.trap_contexts, options->probes.trap_contexts);
}

static int load(struct sampler *sampler, struct error *error)
{
    if (!getenv("COVTRACE_DEBUG"))
        libbpf_set_print(NULL);
    struct stacks_bpf *object = sampler->object = stacks_bpf__open();
    if (!object || configure(object, sampler->options) || stacks_bpf__load(object) ||
        run_once(object->progs.learn_namespace)) {
        if (errno == EPERM)
            return fail(error, ERROR_NOT_PERMITTED,
                        "taking stacks needs CAP_BPF and CAP_PERFMON; run covtrace with sudo");
        return fail(error, ERROR_KERNEL_TOO_OLD,
                    "the kernel refused the unwinder: %m; it needs Linux 6.1 or later with BTF, "
                    "and COVTRACE_DEBUG=1 shows the kernel's reason");
    }
    if (!sampler_identify(sampler, object->bss, &(struct stack_query){0}))
        return fail(error, ERROR_INCOMPATIBLE_VERSION,
                    "this kernel keeps its memory mappings in a way that the unwinder cannot read; "
                    "use a newer covtrace");
    sampler->ring = ring_buffer__new(bpf_map__fd(object->maps.records), deliver, sampler, NULL);
    return sampler->ring ? 0 : fail_errno(error, "cannot map the ring of samples");
}

int sampler_open(struct sampler **sampler, const struct profiler_options *options,
                 sampler_callback *on_record, void *context, struct error *error)
{
    *sampler = memory_allocate(1, sizeof(**sampler));
    **sampler = (struct sampler){.options = options, .on_record = on_record, .context = context};
    if (load(*sampler, error) == 0)
        return 0;
    sampler_close(take(*sampler, NULL));
    return -1;
}

void sampler_close(struct sampler *sampler)
{
    if (!sampler)
        return;
    sampler_detach(sampler);
    ring_buffer__free(sampler->ring);
    stacks_bpf__destroy(sampler->object);
    free(sampler);
}

static int attach_tracepoint(struct sampler *sampler, const struct bpf_program *program,
                             struct error *error)
{
    if (!bpf_program__autoload(program))
        return 0;
    struct bpf_link *link = bpf_program__attach(program);
    if (!link)
        return fail_errno(error, "cannot attach to %s", bpf_program__section_name(program));
    arrput(sampler->links, link);
    return 0;
}

static int adopt(struct sampler *sampler, pid_t pid, struct error *error)
{
    union bpf_iter_link_info process = {.task.pid = pid};
    LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &process,
                .iter_info_len = sizeof(process));
    SCOPED_DESCRIPTOR int link =
        bpf_link_create(bpf_program__fd(sampler->object->progs.adopt), 0, BPF_TRACE_ITER, &options);
    SCOPED_DESCRIPTOR int iterator = link < 0 ? -1 : bpf_iter_create(link);
    if (iterator < 0 || read(iterator, &(char){0}, 1) < 0)
        return fail_errno(error, "cannot list the threads of process %d", pid);
    return 0;
}

/* The kernel gives a copy of the clock, with its program, to each thread or child made later. */
static int start_clock(struct sampler *sampler, pid_t thread, int round, struct error *error)
{
    struct perf_event_attr attributes = {
        .size = sizeof(attributes),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = sampler_period(sampler) + round,
        .inherit = true,
        .disabled = true,
        .enable_on_exec = sampler->options->command != NULL,
    };
    int clock = syscall(SYS_perf_event_open, &attributes, thread, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (clock < 0 && errno == ESRCH)
        return 0;
    if (clock >= 0)
        hmput(sampler->threads, thread, clock);
    if (clock >= 0 &&
        !ioctl(clock, PERF_EVENT_IOC_SET_BPF, bpf_program__fd(sampler->object->progs.on_tick)) &&
        (attributes.enable_on_exec || !ioctl(clock, PERF_EVENT_IOC_ENABLE, 0)))
        return 0;
    if (errno == EACCES || errno == EPERM)
        return fail(error, ERROR_NOT_PERMITTED,
                    "cannot sample thread %d: %m; run covtrace with sudo, and where seccomp "
                    "allows perf_event_open",
                    thread);
    return fail_errno(error, "cannot sample thread %d", thread);
}

static int attach_process(struct sampler *sampler, pid_t pid, int round, struct error *error)
{
    SCOPED_ARRAY pid_t *threads = process_list_threads(pid);
    if (adopt(sampler, pid, error))
        return -1;
    array_each(thread, threads) {
        if (hmgeti(sampler->threads, *thread) >= 0)
            continue;
        hmputs(sampler->threads, ((__typeof__(*sampler->threads)){*thread, -1, sampler->root}));
        if (sampler->options->source == PROFILER_CPU && start_clock(sampler, *thread, round, error))
            return -1;
    }
    return 0;
}

/* covtrace is a descendant of the target when that is, say, the shell which started it. */
static int attach_family(struct sampler *sampler, int round, struct error *error)
{
    if (sampler->options->command)
        return attach_process(sampler, sampler->root, round, error);
    SCOPED_ARRAY pid_t *family = process_list_family(sampler->root);
    array_each(pid, family)
        if ((pid == family || *pid != getpid()) && attach_process(sampler, *pid, round, error))
            return -1;
    return 0;
}

int sampler_attach(struct sampler *sampler, struct error *error)
{
    if (attach_tracepoint(sampler, sampler->object->progs.on_fork, error) ||
        attach_tracepoint(sampler, sampler->object->progs.on_exec, error) ||
        attach_tracepoint(sampler, sampler->object->progs.on_switch, error))
        return -1;
    return sampler->options->pid ? sampler_add(sampler, sampler->options->pid, error) : 0;
}

/* A dead thread's clock still serves those that inherited it, so it stays while its root lives. */
static void forget_dead_families(struct sampler *sampler)
{
    for (size_t index = hmlenu(sampler->threads); index-- > 0;) {
        if (process_live_thread(sampler->threads[index].root) > 0)
            continue;
        guard_close(&sampler->threads[index].value);
        pid_t thread = sampler->threads[index].key;
        (void)hmdel(sampler->threads, thread);
    }
}

int sampler_add(struct sampler *sampler, pid_t root, struct error *error)
{
    forget_dead_families(sampler);
    sampler->root = root;
    /* Another round finds the threads that were made before their parent had a clock. */
    for (int round = 0; round < ATTACH_ROUND_LIMIT; round++) {
        size_t known = hmlenu(sampler->threads);
        if (attach_family(sampler, round, error))
            return -1;
        if (hmlenu(sampler->threads) == known)
            break;
    }
    return 0;
}

void sampler_detach(struct sampler *sampler)
{
    for (size_t index = 0; index < hmlenu(sampler->threads); index++)
        guard_close(&sampler->threads[index].value);
    hmfree(sampler->threads);
    array_each(link, sampler->links)
        bpf_link__destroy(*link);
    arrfree(sampler->links);
}

bool sampler_wait(struct sampler *sampler, int stop, int64_t deadline)
{
    struct pollfd events[] = {{stop, POLLIN, 0}, {ring_buffer__epoll_fd(sampler->ring), POLLIN, 0}};
    poll(events, COUNT_OF(events), clock_timeout(deadline));
    return events[0].revents;
}

void sampler_drain(struct sampler *sampler)
{
    ring_buffer__consume(sampler->ring);
}

uint64_t sampler_dropped(const struct sampler *sampler)
{
    return __atomic_load_n(&sampler->object->bss->dropped, __ATOMIC_RELAXED);
}

int64_t sampler_period(const struct sampler *sampler)
{
    return SECOND / (sampler->options->frequency ?: PROFILER_DEFAULT_FREQUENCY);
}

int sampler_probe_program(const struct sampler *sampler)
{
    return bpf_program__fd(sampler->object->progs.on_probe);
}

struct sampler_maps sampler_maps(const struct sampler *sampler)
{
    return (struct sampler_maps){bpf_map__fd(sampler->object->maps.files),
                                 bpf_map__fd(sampler->object->maps.nodes)};
}
