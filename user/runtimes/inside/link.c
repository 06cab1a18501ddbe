/* Talks to the recorder from inside a target. */
#include "user/runtimes/inside/link.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/channel.h"
#include "base/clock.h"

/* The longest that a thread of the target waits for covtrace, which may have been stopped. */
#define PATIENCE (10 * SECOND)

/* The static initialiser of a recursive mutex differs between C libraries. */
void link_init(struct link *link)
{
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&link->lock, &recursive);
    pthread_mutex_init(&link->list_lock, &recursive);
    link->requests = link->commands = -1;
}

void link_abandon(struct link *link)
{
    if (link->buffer)
        link->buffer->gap = POINT_PROBE_LOST;
    shutdown(link->requests, SHUT_RDWR);
    shutdown(link->commands, SHUT_RDWR);
}

static bool exchange(struct link *link, struct managed_request *request, const char *text,
                     struct descriptors *received)
{
    snprintf(request->text, sizeof(request->text), "%s", text);
    size_t length = offsetof(struct managed_request, text) + strlen(request->text) + 1;
    int64_t deadline = clock_now() + PATIENCE;
    struct managed_answer *answer = &link->answer;
    ssize_t size =
        channel_send(link->requests, request, length, NULL, deadline)
            ?: channel_receive(link->requests, answer, sizeof(*answer), received, deadline);
    if (size >= 0 && (size_t)size == managed_answer_size(answer))
        return !answer->refusal;
    link_abandon(link);
    return false;
}

bool link_ask(struct link *link, enum managed_verb verb, uint32_t assembly, uint64_t number,
              const char *text)
{
    struct managed_request request = {.verb = verb, .assembly = assembly, .first = number};
    return link->buffer && exchange(link, &request, text, NULL);
}

bool link_open(struct link *link, int socket, const char *secret)
{
    struct managed_request request = {
        .verb = MANAGED_ALLOCATE, .version = MANAGED_VERSION, .slot_count = MANAGED_SLOT_LIMIT};
    SCOPED(descriptors_close) struct descriptors received = {0};
    void *memory = MAP_FAILED;
    link->requests = socket;
    if (exchange(link, &request, secret, &received) && received.count == MANAGED_DESCRIPTOR_COUNT)
        memory = mmap(NULL, sizeof(*link->buffer), PROT_READ | PROT_WRITE, MAP_SHARED,
                      received.numbers[MANAGED_BUFFER], 0);
    if (memory == MAP_FAILED) {
        close(take(link->requests, -1));
        return false;
    }
    /* A core dump would fill in all the pages that were never touched. */
    madvise(memory, sizeof(*link->buffer), MADV_DONTDUMP);
    link->buffer = memory;
    link->commands = take(received.numbers[MANAGED_COMMANDS], -1);
    link->options = link->answer.options;
    return true;
}

bool link_open_launched(struct link *link)
{
    const char *name = getenv(MANAGED_ADDRESS_VARIABLE);
    const char *secret = name ? strchr(name, ':') : NULL;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!secret || (size_t)(secret - name) >= sizeof(address.sun_path))
        return false;
    memcpy(address.sun_path + 1, name, secret - name);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + (secret - name);
    SCOPED_DESCRIPTOR int recorder =
        socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct ucred peer;
    /* Once covtrace has gone, anyone may take the name. */
    if (connect(recorder, (struct sockaddr *)&address, size) ||
        getsockopt(recorder, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) ||
        (peer.uid != 0 && peer.uid != geteuid()))
        return false;
    return link_open(link, take(recorder, -1), secret + 1);
}

static void tracked_free(struct tracked *assembly)
{
    for (int list = 0; assembly && list < LIST_COUNT; list++)
        free(assembly->lists[list].points);
    free(assembly);
}

void link_forget(struct link *link, uintptr_t handle)
{
    HOLD(link->list_lock);
    struct tracked **place = &link->assemblies;
    while (*place && (*place)->handle != handle)
        place = &(*place)->next;
    if (*place)
        tracked_free(take(*place, (*place)->next));
}

void link_close(struct link *link)
{
    if (!link->buffer)
        return;
    while (link->assemblies)
        link_forget(link, link->assemblies->handle);
    link_ask(link, MANAGED_CLOSE, 0, 0, "");
    /* The range is never given back: a call that is still under way holds addresses in it. */
    (void)!mmap(take(link->buffer, NULL), sizeof(*link->buffer), PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    close(take(link->requests, -1));
    close(take(link->commands, -1));
}

static bool fetch(struct link *link, struct tracked *assembly, enum managed_list kind,
                  uint32_t slot_count)
{
    const struct managed_answer *answer = &link->answer;
    struct point_list *list = &assembly->lists[kind];
    do {
        if (!link_ask(link, MANAGED_TRACK_METHODS + kind, assembly->id, list->count, ""))
            return false;
        void *grown =
            realloc(list->points, (list->count + answer->count + 1) * sizeof(*list->points));
        if (!grown)
            return false;
        list->points = grown;
        for (uint32_t index = 0; index < answer->count; index++) {
            if (answer->points[index].slot >= slot_count)
                return false;
            list->points[list->count++] = answer->points[index];
        }
    } while (answer->more && answer->count);
    return true;
}

struct tracked *link_track(struct link *link, uintptr_t handle, uintptr_t address, const char *path)
{
    if (link_find(link, handle) || !link_ask(link, MANAGED_TRACK_ASSEMBLY, 0, address, path))
        return NULL;
    uint32_t first = link->answer.first_slot, count = link->answer.slot_count;
    struct tracked *assembly = calloc(1, sizeof(*assembly));
    bool is_whole = assembly && (uint64_t)first + count <= MANAGED_SLOT_LIMIT;
    if (is_whole)
        *assembly = (struct tracked){.next = link->assemblies,
                                     .handle = handle,
                                     .id = link->answer.id,
                                     .method_rows = link->answer.method_rows,
                                     .options = link->answer.options,
                                     .counters = link->buffer->counters + first,
                                     .reasons = link->buffer->reasons + first};
    for (int list = 0; list < LIST_COUNT; list++)
        is_whole = is_whole && fetch(link, assembly, list, count);
    if (!is_whole) {
        tracked_free(assembly);
        link_abandon(link);
        return NULL;
    }
    HOLD(link->list_lock);
    return link->assemblies = assembly;
}

struct tracked *link_find(const struct link *link, uintptr_t handle)
{
    struct tracked *assembly = link->assemblies;
    while (assembly && assembly->handle != handle)
        assembly = assembly->next;
    return assembly;
}

bool link_obey(struct link *link, void (*update)(void))
{
    SCOPED(descriptors_close) struct descriptors receipt = {0};
    bool goes_on = channel_receive(link->commands, &(char){0}, 1, &receipt, NEVER) > 0;
    if (update)
        update();
    return goes_on;
}

static size_t count_before(const struct point_list *list, uint64_t token)
{
    size_t low = 0, high = list->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (list->points[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct point_list tracked_points(const struct tracked *assembly, enum managed_list list,
                                 uint32_t token)
{
    const struct point_list *all = &assembly->lists[list];
    size_t first = count_before(all, token);
    return (struct point_list){all->points + first, count_before(all, token + UINT64_C(1)) - first};
}

const struct managed_point *tracked_method(const struct tracked *assembly, uint32_t token)
{
    struct point_list found = tracked_points(assembly, LIST_METHODS, token);
    return found.count ? found.points : NULL;
}

void tracked_give_up(const struct tracked *assembly, uint32_t flags, enum point_state reason)
{
    list_each(method, assembly->lists[LIST_METHODS])
        if ((method->flags & flags) == flags)
            assembly->reasons[method->slot] = reason;
}
