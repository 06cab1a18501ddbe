/* Byte locks between covtraces. */
#include "uprobes/keeper/locks.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"

int locks_open(void)
{
    if (mkdir(RUN_FOLDER, 0755) == 0)
        chmod(RUN_FOLDER, 0755);
    return open(RUN_FOLDER "/locks", O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
}

uint64_t locks_process_key(pid_t pid)
{
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    return namespace.st_ino << PID_BITS | pid;
}

static struct flock byte_of(enum lock_kind kind, uint64_t key, short type)
{
    return (struct flock){
        .l_type = type, .l_start = (key << 3 | kind) & (INT64_MAX >> 1), .l_len = 1};
}

bool lock_try(int locks, enum lock_kind kind, uint64_t key)
{
    struct flock lock = byte_of(kind, key, kind == LOCK_INTEREST ? F_RDLCK : F_WRLCK);
    return locks < 0 || fcntl(locks, F_OFD_SETLK, &lock) == 0;
}

void lock_release(int locks, enum lock_kind kind, uint64_t key)
{
    struct flock lock = byte_of(kind, key, F_UNLCK);
    fcntl(locks, F_OFD_SETLK, &lock);
}

bool lock_is_held_elsewhere(int locks, enum lock_kind kind, uint64_t key)
{
    struct flock lock = byte_of(kind, key, F_WRLCK);
    return fcntl(locks, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

bool lock_wait_until_free(int locks, enum lock_kind kind, uint64_t key, int64_t deadline)
{
    while (lock_is_held_elsewhere(locks, kind, key)) {
        if (clock_now() > deadline)
            return false;
        usleep(2000);
    }
    return true;
}

int locks_take_turn(int64_t patience)
{
    int locks = locks_open();
    for (int64_t deadline = clock_now() + patience;
         !lock_try(locks, LOCK_TURN, 0) && clock_now() < deadline;)
        usleep(500);
    return locks;
}
