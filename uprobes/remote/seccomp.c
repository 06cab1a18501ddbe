/* Works out what a thread's seccomp filters would do with a call, before it is made. */
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>

#include "uprobes/remote/state.h"

static uint32_t calculate(int operation, uint32_t left, uint32_t right)
{
    switch (operation) {
    case BPF_ADD:
        return left + right;
    case BPF_SUB:
        return left - right;
    case BPF_MUL:
        return left * right;
    case BPF_DIV:
        return right ? left / right : 0;
    case BPF_OR:
        return left | right;
    case BPF_AND:
        return left & right;
    case BPF_XOR:
        return left ^ right;
    case BPF_LSH:
        return left << (right & 31);
    case BPF_RSH:
        return left >> (right & 31);
    default:
        return -left;
    }
}

static bool holds(int operation, uint32_t left, uint32_t right)
{
    switch (operation) {
    case BPF_JEQ:
        return left == right;
    case BPF_JGT:
        return left > right;
    case BPF_JGE:
        return left >= right;
    default:
        return left & right;
    }
}

static uint32_t load(const struct sock_filter *step, const struct seccomp_data *call,
                     const uint32_t *memory)
{
    uint32_t value = step->k;
    if (BPF_MODE(step->code) == BPF_ABS && step->k <= sizeof(*call) - sizeof(value))
        memcpy(&value, (const char *)call + step->k, sizeof(value));
    else if (BPF_MODE(step->code) == BPF_MEM)
        value = memory[step->k % BPF_MEMWORDS];
    else if (BPF_MODE(step->code) == BPF_LEN)
        value = sizeof(*call);
    return value;
}

uint32_t seccomp_run(const struct sock_filter *program, size_t length,
                     const struct seccomp_data *call)
{
    uint32_t accumulator = 0, index = 0, memory[BPF_MEMWORDS] = {0};
    for (size_t at = 0; at < length; at++) {
        const struct sock_filter *step = &program[at];
        uint32_t operand = BPF_SRC(step->code) == BPF_X ? index : step->k;
        switch (BPF_CLASS(step->code)) {
        case BPF_LD:
            accumulator = load(step, call, memory);
            break;
        case BPF_LDX:
            index = load(step, call, memory);
            break;
        case BPF_ST:
        case BPF_STX:
            memory[step->k % BPF_MEMWORDS] = BPF_CLASS(step->code) == BPF_ST ? accumulator : index;
            break;
        case BPF_ALU:
            if (BPF_OP(step->code) == BPF_DIV && !operand)
                return SECCOMP_RET_KILL_THREAD;
            accumulator = calculate(BPF_OP(step->code), accumulator, operand);
            break;
        case BPF_JMP:
            if (BPF_OP(step->code) == BPF_JA)
                at += step->k;
            else
                at += holds(BPF_OP(step->code), accumulator, operand) ? step->jt : step->jf;
            break;
        case BPF_RET:
            return BPF_RVAL(step->code) == BPF_A ? accumulator : step->k;
        default:
            accumulator = index = BPF_MISCOP(step->code) == BPF_TAX ? accumulator : index;
        }
    }
    return SECCOMP_RET_KILL_PROCESS;
}

/* Reading a filter takes CAP_SYS_ADMIN. One that cannot be read allows nothing. */
bool seccomp_allows(pid_t thread, const struct seccomp_data *call)
{
    SCOPED_MEMORY char *mode = remote_status_field(thread, "Seccomp");
    if (mode && strcmp(mode, "0") == 0)
        return true;
    SCOPED_MEMORY struct sock_filter *program = memory_allocate(BPF_MAXINSNS, sizeof(*program));
    for (long number = 0;; number++) {
        long length = ptrace(PTRACE_SECCOMP_GET_FILTER, thread, number, program);
        if (length < 0)
            return number && errno == ENOENT;
        if ((seccomp_run(program, length, call) & SECCOMP_RET_ACTION_FULL) != SECCOMP_RET_ALLOW)
            return false;
    }
}
