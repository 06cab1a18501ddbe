/* The buffer protocol: allocating and closing buffers, and its messages on a socket. */
#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/memory.h"
#include "maps/buffers.h"
#include "maps/protocol.h"

#include "tests/unit/unit.h"

static int create_in_memory(uint32_t page_count)
{
    int file = memfd_create("buffer", MFD_CLOEXEC);
    assert_int_equal(ftruncate(file, (off_t)page_count * 4096), 0);
    return file;
}

static int create_nothing(uint32_t page_count)
{
    errno = page_count > 2 ? ENOMEM : EPERM;
    return -1;
}

static void count_hits(void *hits, struct buffer *buffer)
{
    for (uint32_t slot = 0; slot < buffer->slot_count; slot++)
        *(int *)hits += buffer->slots[slot].hit;
}

static void closing_drains_once_and_frees_the_id(void **state)
{
    (void)state;
    int hits = 0;
    struct error error;
    struct buffer_table table = {create_in_memory, count_hits, &hits, NULL};
    for (int id = 0; id < 3; id++)
        assert_int_equal(buffer_table_allocate(&table, 1025, HIT_BUFFER_VERSION, &error), id);
    table.buffers[1].slots[1024].hit = table.buffers[2].slots[0].hit = 1;

    buffer_table_close(&table, 1);
    buffer_table_close(&table, 1);
    buffer_table_close(&table, 99);
    assert_int_equal(hits, 1);
    assert_int_equal(buffer_table_allocate(&table, 1, HIT_BUFFER_VERSION, &error), 1);
    buffer_table_deinit(&table);
    assert_int_equal(hits, 2);
}

static void refusals_are_typed(void **state)
{
    (void)state;
    const struct {
        uint32_t slot_count, version;
        enum error_kind kind;
    } cases[] = {
        {1, HIT_BUFFER_VERSION + 1, ERROR_INCOMPATIBLE_VERSION},
        {BUFFER_SLOT_LIMIT + 1, HIT_BUFFER_VERSION, ERROR_TOO_LARGE},
        {1, HIT_BUFFER_VERSION, ERROR_NOT_PERMITTED},
        {BUFFER_SLOT_LIMIT, HIT_BUFFER_VERSION, ERROR_SYSTEM},
    };
    struct buffer_table table = {.create = create_nothing};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct error error;
        assert_int_equal(
            buffer_table_allocate(&table, cases[index].slot_count, cases[index].version, &error),
            -1);
        assert_int_equal(error.kind, cases[index].kind);
    }
}

static void messages_arrive_whole_with_their_descriptors(void **state)
{
    const int *ends = *state;
    struct request sent = {.verb = VERB_TRACK_MODULE, .text = "/app/server"}, request;
    SCOPED(descriptors_close) struct descriptors given = {1, {create_in_memory(3)}}, got = {0};
    assert_int_equal(protocol_send_request(ends[0], &sent, &given, NEVER), 0);
    assert_int_equal(protocol_receive_request(ends[1], &request, &got, NEVER), 0);
    assert_string_equal(request.text, "/app/server");
    assert_int_equal(lseek(got.numbers[0], 0, SEEK_END), 3 * 4096);

    SCOPED_MEMORY struct answer *answers = memory_allocate(2, sizeof(*answers));
    answers[0].count = PROTOCOL_SITE_CHUNK;
    answers[0].more = true;
    answers[0].sites[PROTOCOL_SITE_CHUNK - 1].offset = 42;
    assert_int_equal(protocol_send_answer(ends[1], &answers[0], NULL, NEVER), 0);
    assert_int_equal(protocol_receive_answer(ends[0], &answers[1], NULL, NEVER), 0);
    assert_true(answers[1].more);
    assert_int_equal(answers[1].sites[PROTOCOL_SITE_CHUNK - 1].offset, 42);
}

static void silence_and_rubbish_are_errors(void **state)
{
    const int *ends = *state;
    struct request request;
    assert_int_equal(protocol_receive_request(ends[1], &request, NULL, clock_now()), -1);
    assert_int_equal(errno, ETIMEDOUT);

    char rubbish[sizeof(request) + 1];
    memset(rubbish, 1, sizeof(rubbish));
    const size_t sizes[] = {1, offsetof(struct request, text), sizeof(request), sizeof(rubbish)};
    for (size_t index = 0; index < COUNT_OF(sizes); index++) {
        assert_int_equal(channel_send(ends[0], rubbish, sizes[index], NULL, NEVER), 0);
        assert_int_equal(protocol_receive_request(ends[1], &request, NULL, NEVER), -1);
        assert_int_equal(errno, sizes[index] > sizeof(request) ? EMSGSIZE : EPROTO);
    }

    shutdown(ends[0], SHUT_WR);
    assert_int_equal(protocol_receive_request(ends[1], &request, NULL, NEVER), -1);
    assert_int_equal(errno, EPIPE);
}

static int connect_pair(void **state)
{
    *state = memory_allocate(2, sizeof(int));
    return socketpair(AF_UNIX, SOCK_SEQPACKET, 0, *state);
}

static int close_pair(void **state)
{
    SCOPED_MEMORY int *ends = *state;
    return close(ends[0]) || close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(closing_drains_once_and_frees_the_id),
        cmocka_unit_test(refusals_are_typed),
        cmocka_unit_test_setup_teardown(messages_arrive_whole_with_their_descriptors, connect_pair,
                                        close_pair),
        cmocka_unit_test_setup_teardown(silence_and_rubbish_are_errors, connect_pair, close_pair),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
