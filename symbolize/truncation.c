/* The handler of SIGBUS, and the list of mappings that it guards. */
#include "symbolize/truncation.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>

#include "base/memory.h"

struct truncation_guard {
    struct truncation_guard *next;
    atomic_bool is_taken, has_tripped;
    atomic_int thread; /* until the mapping is known */
    atomic_uintptr_t start;
    atomic_size_t size;
};

/* A handler has no argument and takes no lock, so the list is global, and its items are reused. */
static struct truncation_guard *_Atomic guards;
static struct sigaction former;

static bool mend(struct truncation_guard *guard, uintptr_t address)
{
    uintptr_t start = guard->start;
    size_t size = guard->size;
    if (address - start >= size) {
        if (guard->thread != gettid())
            return false;
        size = getpagesize();
        start = address - address % size;
    }
    guard->has_tripped = true;
    return mmap((void *)start, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) !=
           MAP_FAILED;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    for (struct truncation_guard *guard = guards; guard; guard = guard->next)
        if (info->si_code == BUS_ADRERR && mend(guard, (uintptr_t)info->si_addr))
            return;
    if (former.sa_handler == SIG_DFL || former.sa_handler == SIG_IGN) {
        sigaction(number, &former, NULL);
        raise(number);
    } else if (former.sa_flags & SA_SIGINFO) {
        former.sa_sigaction(number, info, context);
    } else {
        former.sa_handler(number);
    }
}

static void install_handler(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGBUS, &action, &former);
}

static struct truncation_guard *take_guard(void)
{
    for (struct truncation_guard *guard = guards; guard; guard = guard->next)
        if (!atomic_exchange(&guard->is_taken, true))
            return guard;
    struct truncation_guard *guard = memory_allocate(1, sizeof(*guard));
    guard->is_taken = true;
    while (!atomic_compare_exchange_weak(&guards, &guard->next, guard))
        continue;
    return guard;
}

struct truncation_guard *truncation_guard_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    struct truncation_guard *guard = take_guard();
    guard->has_tripped = false;
    guard->thread = gettid();
    return guard;
}

void truncation_guard_narrow(struct truncation_guard *guard, const void *start, size_t size)
{
    guard->start = (uintptr_t)start;
    guard->size = size;
    guard->thread = 0;
}

bool truncation_guard_has_tripped(const struct truncation_guard *guard)
{
    return guard->has_tripped;
}

void truncation_guard_end(struct truncation_guard *guard)
{
    guard->size = 0;
    guard->thread = 0;
    guard->is_taken = false;
}
