/* Tries each kernel feature that the keeper can do without. */
#include "uprobes/keeper/features.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/memory.h"
#include "symbolize/process.h"

/* The kernel gives its first pid namespace this inode number. */
#define FIRST_PID_NAMESPACE 0xeffffffcU

int uprobe_multi_create(const struct uprobe_multi *probes)
{
    /* The link_create part of union bpf_attr, as Linux 6.6 has it. */
    struct {
        uint32_t program, target, attach_type, link_flags;
        uint64_t path, offsets, reference_counters, cookies;
        uint32_t count, flags, pid, padding;
    } request = {
        .program = probes->program,
        .attach_type = ATTACH_UPROBE_MULTI,
        .path = (uintptr_t)probes->path,
        .offsets = (uintptr_t)probes->offsets,
        .cookies = (uintptr_t)probes->cookies,
        .count = probes->count,
        .pid = probes->pid,
    };
    return syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof(request));
}

static uint32_t detect_uprobe_multi(void)
{
    const struct bpf_insn returns_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                            {.code = BPF_JMP | BPF_EXIT}};
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_UPROBE_MULTI);
    SCOPED_DESCRIPTOR int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", returns_zero,
                                                  COUNT_OF(returns_zero), &options);
    /* A kernel with these links gets as far as refusing a folder. */
    struct uprobe_multi probe = {program, "/", &(uint64_t){0}, NULL, 1, 0};
    if (program < 0 || uprobe_multi_create(&probe) >= 0 || errno != EBADF)
        return 0;
    /* The fix that made the pid cover all threads came with one that refuses a negative pid. */
    probe.pid = -1;
    uprobe_multi_create(&probe);
    return FEATURE_UPROBE_MULTI | (errno == EINVAL ? FEATURE_PROCESS_FILTER : 0);
}

static bool can_force_writes(void)
{
    SCOPED_DESCRIPTOR int memory = process_open(getpid(), "mem", O_RDWR);
    void *page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool written = pwrite(memory, "", 1, (off_t)page) == 1;
    munmap(page, 1);
    return written;
}

bool features_may_trace_anyone(void)
{
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &(struct __user_cap_header_struct){_LINUX_CAPABILITY_VERSION_3, 0}, sets);
    return sets[0].effective & CAP_TO_MASK(CAP_SYS_PTRACE);
}

static bool sees_every_process(void)
{
    struct stat namespace;
    return stat("/proc/self/ns/pid", &namespace) == 0 && namespace.st_ino == FIRST_PID_NAMESPACE &&
           features_may_trace_anyone();
}

int tracefs_open(void)
{
    SCOPED_DESCRIPTOR int context = fsopen("tracefs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
        return -1;
    return fsmount(context, FSMOUNT_CLOEXEC, 0);
}

static bool can_define_uprobes(void)
{
    SCOPED_DESCRIPTOR int tracefs = tracefs_open();
    return faccessat(tracefs, "uprobe_events", W_OK, AT_EACCESS) == 0;
}

uint32_t features_detect(void)
{
    uint32_t features = detect_uprobe_multi();
    if (can_force_writes())
        features |= FEATURE_FORCED_WRITES;
    if (sees_every_process())
        features |= FEATURE_FILE_LINKS;
    if (can_define_uprobes())
        features |= FEATURE_PERF_UPROBES;
    return features;
}
