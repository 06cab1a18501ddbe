/* Finds where stopped threads will go on: by their registers, and by the signal frames on stacks.
 */
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "uprobes/remote/state.h"

/* The cs, gs, fs and ss that the kernel saves in each frame. Nothing else has this value. */
#define SEGMENTS UINT64_C(0x002b000000000033)

enum {
    WORD = sizeof(uint64_t),
    SEARCH_WORDS = 1 << 15, /* handlers that use more stack than this are missed */
    STACK_LIMIT = 4,        /* a handler on an alternate stack leads to another */
    /* In words from the segments. */
    FRAME_RAX = -5,
    FRAME_SP = -3,
    FRAME_IP = -2,
    FRAME_FLAGS = -1,
    FRAME_FAULT_ADDRESS = 17,
};

struct visit {
    struct remote *remote;
    bool (*move)(struct resumption *resumption, void *context);
    void *context;
    uint64_t *words;
};

static int move_frame(const struct visit *visit, uint64_t *segments, uint64_t address)
{
    struct resumption before = {segments[FRAME_IP], segments[FRAME_SP], segments[FRAME_FLAGS],
                                segments[FRAME_RAX]};
    struct resumption after = before;
    if (!visit->move(&after, visit->context))
        return -1;
    if (after.ip == before.ip)
        return 0;
    segments[FRAME_RAX] = after.rax;
    segments[FRAME_SP] = after.sp;
    segments[FRAME_IP] = after.ip;
    segments[FRAME_FLAGS] = after.flags;
    if (segments[FRAME_FAULT_ADDRESS] == before.ip)
        segments[FRAME_FAULT_ADDRESS] = after.ip;
    return remote_write(visit->remote, address + (int64_t)FRAME_RAX * WORD, segments + FRAME_RAX,
                        (size_t)(FRAME_FAULT_ADDRESS - FRAME_RAX + 1) * WORD);
}

/* The read ends by itself at the guard page of the next stack, or where the memory does. */
static int move_frames(const struct visit *visit, pid_t thread, uint64_t pointer)
{
    for (int stack = 0; pointer && stack < STACK_LIMIT; stack++) {
        uint64_t start = take(pointer, 0) & ~(uint64_t)(WORD - 1);
        struct iovec here = {visit->words, (size_t)SEARCH_WORDS * WORD};
        struct iovec there = {(void *)start, here.iov_len};
        ssize_t count = process_vm_readv(thread, &here, 1, &there, 1, 0) / WORD;
        for (ssize_t index = -FRAME_RAX; index + FRAME_FAULT_ADDRESS < count; index++) {
            uint64_t *segments = &visit->words[index];
            if (*segments != SEGMENTS)
                continue;
            if (move_frame(visit, segments, start + index * WORD))
                return -1;
            if (!pointer && segments[FRAME_SP] - start >= (uint64_t)count * WORD)
                pointer = segments[FRAME_SP];
        }
    }
    return 0;
}

static int move_thread(const struct visit *visit, struct remote_thread *thread)
{
    struct user_regs_struct *registers = &thread->registers;
    struct resumption place = {registers->rip, registers->rsp, registers->eflags, registers->rax};
    if (!thread->stop || !visit->move(&place, visit->context))
        return -1;
    if (place.ip == registers->rip)
        return 0;
    registers->rip = place.ip;
    registers->rsp = place.sp;
    registers->eflags = place.flags;
    registers->rax = place.rax;
    return (int)ptrace(PTRACE_SETREGS, thread->id, NULL, registers);
}

int remote_move_resumptions(struct remote *remote,
                            bool (*move)(struct resumption *resumption, void *context),
                            void *context)
{
    SCOPED_MEMORY uint64_t *words = memory_resize(NULL, (size_t)SEARCH_WORDS * WORD);
    struct visit visit = {remote, move, context, words};
    array_each(thread, remote->threads)
        if (move_thread(&visit, thread) || move_frames(&visit, thread->id, thread->registers.rsp))
            return -1;
    return 0;
}
