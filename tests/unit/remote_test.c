/* The remote layer, on a child of this test. It needs no root. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/unit/unit.h"
#include "uprobes/remote/allocators.h"
#include "uprobes/remote/state.h"

struct child {
    pid_t pid;
    int input;
};

/* It exits with the byte that it reads. */
static int start_child(void **state)
{
    static struct child child;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    child = (struct child){fork(), ends[1]};
    if (child.pid == 0) {
        char byte = 0;
        close(ends[1]);
        _exit(read(ends[0], &byte, 1) == 1 ? byte : 0);
    }
    close(ends[0]);
    *state = &child;
    return 0;
}

static int end_child(void **state)
{
    const struct child *child = *state;
    int status;
    assert_int_equal(write(child->input, "\7", 1), 1);
    assert_int_equal(waitpid(child->pid, &status, 0), child->pid);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 7);
    return close(child->input);
}

static struct remote *stop(const struct child *child)
{
    struct remote *remote = NULL;
    struct remote_options options = {child->pid, .deadline = clock_now() + 10 * SECOND};
    assert_int_equal(remote_attach(&remote, &options, &(struct error){0}), 0);
    return remote;
}

static void symbols_are_where_the_loader_put_them(void **state)
{
    SCOPED(remote_terminate) struct remote *remote = stop(*state);
    assert_int_equal(remote_target(remote)->thread_count, 1);
    assert_int_equal(remote_lookup(remote, "getppid"), (uintptr_t)getppid);
    assert_int_equal(remote_lookup(remote, "no_such_symbol"), 0);
}

static void allocators_share_memory_and_reuse_their_ids(void **state)
{
    SCOPED(remote_terminate) struct remote *remote = stop(*state);
    SCOPED_ARRAY struct allocator *table = NULL;
    uint64_t near = (uintptr_t)stop;
    struct allocator_request request = {"test", ALLOCATOR_GRAIN, ALLOCATOR_GRAIN, near, near + 1};
    struct error error;
    assert_int_equal(allocator_create(&table, remote, &request, &error), 0);
    assert_int_equal(allocator_create(&table, remote, &request, &error), 1);
    uint64_t address = table[0].address;
    assert_true(address - near + INT32_MAX < UINT32_MAX);

    char seen[6];
    memcpy(table[0].view, "there", sizeof(seen));
    assert_int_equal(remote_read(remote, address, seen, sizeof(seen)), 0);
    assert_string_equal(seen, "there");
    assert_int_equal(remote_write(remote, address + ALLOCATOR_GRAIN, "back", 5), 0);
    assert_string_equal((char *)table[0].view + ALLOCATOR_GRAIN, "back");

    allocator_retain(table, 0);
    assert_false(allocator_release(table, 0, NULL));
    assert_true(allocator_release(table, 0, remote));
    assert_int_equal(remote_read(remote, address, seen, sizeof(seen)), -1);
    assert_int_equal(allocator_create(&table, remote, &request, &error), 0);
    assert_true(allocator_release(table, 0, remote) && allocator_release(table, 1, remote));
}

static void another_file_in_the_place_of_the_memfd_is_left_alone(void **state)
{
    (void)state;
    SCOPED_STREAM FILE *other = tmpfile();
    assert_int_equal(remote_open_memfd(getpid(), fileno(other), ALLOCATOR_GRAIN), -1);
    assert_int_equal(lseek(fileno(other), 0, SEEK_END), 0);
}

static uint32_t next_random(uint64_t *seed)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return *seed >> 33;
}

/* Ends in an error number that is made from the accumulator, for one call only. */
static struct sock_filter *make_filter(uint64_t *seed)
{
    static const uint16_t codes[] = {
        BPF_ALU | BPF_ADD, BPF_ALU | BPF_SUB | BPF_X, BPF_ALU | BPF_MUL,  BPF_ALU | BPF_DIV,
        BPF_ALU | BPF_OR,  BPF_ALU | BPF_AND | BPF_X, BPF_ALU | BPF_XOR,  BPF_ALU | BPF_LSH,
        BPF_ALU | BPF_RSH, BPF_ALU | BPF_NEG,         BPF_MISC | BPF_TAX, BPF_MISC | BPF_TXA,
        BPF_JMP | BPF_JGT, BPF_JMP | BPF_JGE | BPF_X, BPF_JMP | BPF_JSET, BPF_JMP | BPF_JEQ | BPF_X,
        BPF_LDX | BPF_IMM, BPF_LD | BPF_W | BPF_LEN,
    };
    const struct sock_filter head[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_STMT(BPF_ST, 3),
        BPF_STMT(BPF_LDX | BPF_MEM, 3),
    };
    const struct sock_filter tail[] = {
        BPF_STMT(BPF_ALU | BPF_ADD | BPF_X, 0),
        BPF_STMT(BPF_ALU | BPF_AND, 0x7f),
        BPF_STMT(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO | 0x80),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
    struct sock_filter *steps = NULL;
    memcpy(arraddnptr(steps, COUNT_OF(head)), head, sizeof(head));
    for (int step = 0; step < 12; step++) {
        uint16_t code = codes[next_random(seed) % COUNT_OF(codes)];
        arrput(steps, ((struct sock_filter){code, BPF_CLASS(code) == BPF_JMP, 0,
                                            1 + next_random(seed) % 31}));
    }
    memcpy(arraddnptr(steps, COUNT_OF(tail)), tail, sizeof(tail));
    return steps;
}

static void filters_give_what_the_kernel_gives(void **state)
{
    (void)state;
    for (uint64_t round = 0, seed = 1; round < 100; round++) {
        SCOPED_ARRAY struct sock_filter *steps = make_filter(&seed);
        struct seccomp_data call = {.nr = SYS_getppid, .args = {next_random(&seed)}};
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){arrlenu(steps), steps});
            _exit(syscall(SYS_getppid, call.args[0]) < 0 ? errno : 0);
        }
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(seccomp_run(steps, arrlenu(steps), &call),
                         SECCOMP_RET_ERRNO | WEXITSTATUS(status));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(symbols_are_where_the_loader_put_them, start_child,
                                        end_child),
        cmocka_unit_test_setup_teardown(allocators_share_memory_and_reuse_their_ids, start_child,
                                        end_child),
        cmocka_unit_test(another_file_in_the_place_of_the_memfd_is_left_alone),
        cmocka_unit_test(filters_give_what_the_kernel_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
