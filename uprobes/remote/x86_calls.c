/*
 * System calls made by a thread of the target.
 *
 * The thread runs a few instructions from the unused end of its vDSO, with its signals blocked.
 * covtrace stops it after the first and puts its registers back. Should covtrace die meanwhile, the
 * other instructions do the same from the thread's stack.
 */
#include <errno.h>
#include <linux/audit.h>
#include <linux/rseq.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "uprobes/remote/state.h"

#define CALL_TIMEOUT (5 * SECOND)

enum {
    RED_ZONE = 128,
    SYSCALL_SIZE = 2,
    SECOND_CALL_END = 10, /* in `way_back` */
    NAME_SIZE = 24,
    CODE_ROOM = 32,
    PTRACE_GET_DISPATCH = 0x4211, /* PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG, from Linux 6.4 */
};

/* What `way_back` pops, and then what it skips. */
struct frame {
    uint64_t number, how, mask_address, old_mask_address, mask_size;
    uint64_t r11, rcx, r9, r8, r10, rdx, rsi, rdi, rax, rip;
    uint64_t mask;
    char name[NAME_SIZE];
};

/* clang-format off */
static const uint8_t way_back[] = {
    0x0f, 0x05,                                     /* syscall */
    0x58, 0x5f, 0x5e, 0x5a, 0x41, 0x5a,             /* pop rax, rdi, rsi, rdx, r10 */
    0x0f, 0x05,                                     /* syscall: rt_sigprocmask */
    0x41, 0x5b, 0x59, 0x41, 0x59, 0x41, 0x58,       /* pop r11, rcx, r9, r8 */
    0x41, 0x5a, 0x5a, 0x5e, 0x5f, 0x58,             /* pop r10, rdx, rsi, rdi, rax */
    0xc2, sizeof(uint64_t) + NAME_SIZE + RED_ZONE, 0, /* ret */
};

/* Stays for good, as a thread may sleep in it for ever. */
static const uint8_t finisher[] = {
    0x0f, 0x05,                                     /* syscall */
    0x48, 0x85, 0xc0, 0x79, 0x02, 0x31, 0xc0,       /* a failure counts as 0 */
    0x5e, 0x48, 0x01, 0xf0,                         /* pop rsi; add rax, rsi */
    0x5e, 0x5a,                                     /* pop rsi, rdx */
    0xc2, RED_ZONE, 0,                              /* ret */
};
/* clang-format on */

/* A thread that has been borrowed. */
struct caller {
    struct remote *remote;
    struct remote_thread *thread; /* NULL when there is nothing to give back */
    struct user_regs_struct saved;
    uint64_t code, frame, mask;
};

/* Whether the thread's calls from new places come to the kernel, and its returns go unchecked. */
static bool is_ordinary(struct remote *remote, pid_t thread)
{
    struct {
        uint64_t mode, selector, offset, length;
    } dispatch = {0};
    ptrace((enum __ptrace_request)PTRACE_GET_DISPATCH, thread, sizeof(dispatch), &dispatch);
    return !dispatch.mode && !remote_target(remote)->has_shadow_stack;
}

/* Writes code so many bytes before the end of the vDSO, if nothing else is there. Else 0. */
static uint64_t place_code(struct remote *remote, const uint8_t *code, size_t size, size_t distance)
{
    uint8_t found[CODE_ROOM], zeros[CODE_ROOM] = {0};
    array_each(mapping, remote_target(remote)->mappings)
        if (strcmp(mapping->path, "[vdso]") == 0 &&
            !remote_read(remote, mapping->end - distance, found, size) &&
            (!memcmp(found, zeros, size) || !memcmp(found, code, size)) &&
            !remote_write(remote, mapping->end - distance, code, size))
            return mapping->end - distance;
    return 0;
}

/* Unlike a forced write, this stops at the stack's guard page. */
static int write_stack(pid_t thread, uint64_t address, void *bytes, size_t size)
{
    struct iovec here = {bytes, size}, there = {(void *)address, size};
    return process_vm_writev(thread, &here, 1, &there, 1, 0) == (ssize_t)size ? 0 : -1;
}

void remote_finish_call(struct remote *remote, struct remote_thread *thread)
{
    struct user_regs_struct registers = thread->registers;
    uint64_t done = registers.rax, frame[] = {done, registers.rsi, registers.rdx, registers.rip};
    if (!is_ordinary(remote, thread->id))
        return;
    registers.rip = place_code(remote, finisher, sizeof(finisher), 2 * CODE_ROOM);
    registers.rsp -= RED_ZONE + sizeof(frame);
    registers.rax = take(registers.orig_rax, -1);
    registers.rsi += done;
    registers.rdx -= done;
    if (registers.rip && !write_stack(thread->id, registers.rsp, frame, sizeof(frame)) &&
        !ptrace(PTRACE_SETREGS, thread->id, NULL, &registers))
        thread->registers = registers;
}

/* The kernel would abort a restartable sequence, but it is about to see the thread outside it. */
static void abort_sequence(const struct remote *remote, struct remote_thread *thread)
{
    struct __ptrace_rseq_configuration area;
    struct rseq_cs sequence;
    uint64_t address = 0;
    if (ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread->id, sizeof(area), &area) > 0 &&
        !remote_read(remote, area.rseq_abi_pointer + offsetof(struct rseq, rseq_cs), &address,
                     sizeof(address)) &&
        !remote_read(remote, address, &sequence, sizeof(sequence)) &&
        thread->registers.rip - sequence.start_ip < sequence.post_commit_offset)
        thread->registers.rip = sequence.abort_ip;
}

static int push_frame(struct caller *caller, pid_t thread, const char *name)
{
    const struct user_regs_struct *saved = &caller->saved;
    caller->frame = saved->rsp - RED_ZONE - sizeof(struct frame);
    struct frame frame = {
        SYS_rt_sigprocmask,
        SIG_SETMASK,
        caller->frame + offsetof(struct frame, mask),
        0,
        sizeof(frame.mask),
        saved->r11,
        saved->rcx,
        saved->r9,
        saved->r8,
        saved->r10,
        saved->rdx,
        saved->rsi,
        saved->rdi,
        saved->rax,
        saved->rip,
        caller->mask,
        "",
    };
    snprintf(frame.name, sizeof(frame.name), "%s", name);
    long result = (long)saved->rax;
    if ((long)saved->orig_rax >= 0 && result <= RESTART_IF_ALLOWED && result >= RESTART_BY_BLOCK) {
        frame.rax = result == RESTART_BY_BLOCK ? SYS_restart_syscall : saved->orig_rax;
        frame.rip -= SYSCALL_SIZE;
    }
    struct seccomp_data unblock = {SYS_rt_sigprocmask,
                                   AUDIT_ARCH_X86_64,
                                   caller->code + SECOND_CALL_END,
                                   {frame.how, frame.mask_address, 0, frame.mask_size}};
    errno = EPERM;
    if (!seccomp_allows(thread, &unblock))
        return -1;
    return write_stack(thread, caller->frame, &frame, sizeof(frame));
}

static int borrow(struct caller *caller, struct remote *remote, const char *name)
{
    *caller = (struct caller){.remote = remote};
    /* The threads that serve io_uring have no user side. */
    struct remote_thread *thread = remote->threads;
    while (thread < &arrlast(remote->threads) && !thread->registers.rip)
        thread++;
    abort_sequence(remote, thread);
    caller->saved = thread->registers;
    if (thread->stop && is_ordinary(remote, thread->id))
        caller->code = place_code(remote, way_back, sizeof(way_back), CODE_ROOM);
    errno = ENOTSUP;
    if (!caller->code ||
        ptrace(PTRACE_GETSIGMASK, thread->id, sizeof(caller->mask), &caller->mask) ||
        push_frame(caller, thread->id, name))
        return -1;
    caller->thread = thread;
    return 0;
}

/* A thread that has not stopped again is left to find its own way back. */
static void give_back(struct caller *caller)
{
    struct remote_thread *thread = caller->thread;
    int cause = errno;
    if (!thread || !thread->stop || remote_thread_settle(thread, clock_now() + CALL_TIMEOUT))
        return;
    thread->registers = caller->saved;
    ptrace(PTRACE_SETSIGMASK, thread->id, sizeof(caller->mask), &caller->mask);
    ptrace(PTRACE_SETREGS, thread->id, NULL, &thread->registers);
    remote_write(caller->remote, caller->code, (uint8_t[sizeof(way_back)]){0}, sizeof(way_back));
    errno = cause;
}

static bool may_call(const struct caller *caller, struct seccomp_data *call)
{
    call->arch = AUDIT_ARCH_X86_64;
    call->instruction_pointer = caller->code + SYSCALL_SIZE;
    bool is_allowed = seccomp_allows(caller->thread->id, call);
    errno = EPERM;
    return is_allowed;
}

#define CALL(number, ...) (&(struct seccomp_data){.nr = (number), .args = {__VA_ARGS__}})

static long make_call(struct caller *caller, struct seccomp_data *call)
{
    struct remote_thread *thread = caller->thread;
    struct user_regs_struct registers = caller->saved;
    registers.rip = caller->code;
    registers.rsp = caller->frame;
    registers.orig_rax = -1;
    registers.rax = call->nr;
    registers.rdi = call->args[0];
    registers.rsi = call->args[1];
    registers.rdx = call->args[2];
    registers.r10 = call->args[3];
    registers.r8 = call->args[4];
    registers.r9 = call->args[5];
    uint64_t all = UINT64_MAX;
    if (!may_call(caller, call) || ptrace(PTRACE_SETREGS, thread->id, NULL, &registers) ||
        ptrace(PTRACE_SETSIGMASK, thread->id, sizeof(all), &all))
        return -1;
    /* A signal that is passed on while it is blocked goes back into the queue. */
    for (int stops = 0; stops < 2; stops += thread->stop == SYSCALL_STOP)
        if (remote_thread_step(thread, clock_now() + CALL_TIMEOUT))
            return -1;
    long result = (long)thread->registers.rax;
    errno = result < 0 ? (int)-result : 0;
    return result < 0 ? -1 : result;
}

static int call_once(struct remote *remote, struct seccomp_data *call)
{
    SCOPED(give_back) struct caller caller;
    return borrow(&caller, remote, "") || make_call(&caller, call) < 0 ? -1 : 0;
}

int remote_reserve(struct remote *remote, uint64_t address, size_t size, const char *name)
{
    SCOPED(give_back) struct caller caller;
    if (borrow(&caller, remote, name) || !may_call(&caller, CALL(SYS_close, STDERR_FILENO + 1)) ||
        !may_call(&caller, CALL(SYS_munmap, address, size)))
        return -1;
    long number =
        make_call(&caller, CALL(SYS_memfd_create, caller.frame + offsetof(struct frame, name),
                                MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (number < 0)
        return -1;
    SCOPED_DESCRIPTOR int file = remote_open_memfd(caller.thread->id, number, size);
    bool is_mapped =
        file >= 0 && make_call(&caller, CALL(SYS_mmap, address, size, PROT_READ | PROT_EXEC,
                                             MAP_SHARED | MAP_FIXED_NOREPLACE, number, 0)) >= 0;
    int cause = errno;
    make_call(&caller, CALL(SYS_close, number));
    errno = cause;
    return is_mapped ? take(file, -1) : -1;
}

int remote_protect(struct remote *remote, uint64_t address, size_t size, int protection)
{
    return call_once(remote, CALL(SYS_mprotect, address, size, protection));
}

int remote_unmap(struct remote *remote, uint64_t address, size_t size)
{
    return call_once(remote, CALL(SYS_munmap, address, size));
}
