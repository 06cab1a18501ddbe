/* One message of the buffer protocol, read as a request and as an answer. */
#include <sys/socket.h>

#include "base/memory.h"
#include "maps/protocol.h"
#include "tests/fuzz/fuzz.h"

static void read_request(int socket)
{
    SCOPED_MEMORY struct request *request = memory_resize(NULL, sizeof(*request));
    memset(request, 'x', sizeof(*request));
    if (protocol_receive_request(socket, request, NULL, 0) == 0)
        assert(request->verb <= VERB_CLOSE && memchr(request->text, 0, sizeof(request->text)));
}

static void read_answer(int socket)
{
    SCOPED_MEMORY struct answer *answer = memory_resize(NULL, sizeof(*answer));
    if (protocol_receive_answer(socket, answer, NULL, 0) == 0)
        assert(answer->count <= PROTOCOL_SITE_CHUNK &&
               memchr(answer->refusal.message, 0, sizeof(answer->refusal.message)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ends[2];
    int status = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends);
    assert(status == 0);
    if (send(ends[0], data, size, 0) >= 0)
        read_request(ends[1]);
    if (send(ends[0], data, size, 0) >= 0)
        read_answer(ends[1]);
    close(ends[0]);
    close(ends[1]);
    return 0;
}
