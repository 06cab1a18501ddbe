/* The user who asked. */
#include "base/invoker.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>

#include "base/file.h"
#include "base/memory.h"

struct invoker invoker_get(void)
{
    const char *user = getenv("SUDO_UID");
    const char *group = getenv("SUDO_GID");
    if (geteuid() == 0 && user && group)
        return (struct invoker){strtoul(user, NULL, 10), strtoul(group, NULL, 10)};
    return (struct invoker){getuid(), getgid()};
}

int invoker_become(void)
{
    struct invoker invoker = invoker_get();
    if (invoker.user == geteuid())
        return 0;
    const struct passwd *account = getpwuid(invoker.user);
    if (account) {
        setenv("HOME", account->pw_dir, 1);
        setenv("USER", account->pw_name, 1);
        setenv("LOGNAME", account->pw_name, 1);
    }
    if (account ? initgroups(account->pw_name, invoker.group) : setgroups(0, NULL))
        return -1;
    return setgid(invoker.group) || setuid(invoker.user) ? -1 : 0;
}

int invoker_open(const char *path)
{
    struct invoker invoker = invoker_get();
    if (invoker.user == geteuid())
        return file_open_regular(AT_FDCWD, path, 0);

    /* The raw call changes the groups of this thread only; glibc's would change every thread's. */
    int count = getgroups(0, NULL);
    SCOPED_MEMORY gid_t *groups = memory_allocate(count, sizeof(*groups));
    count = getgroups(count, groups);
    if (count < 0 || syscall(SYS_setgroups, 0, NULL))
        return -1;
    gid_t group = setfsgid(invoker.group);
    uid_t user = setfsuid(invoker.user);
    int descriptor = file_open_regular(AT_FDCWD, path, 0);
    setfsuid(user);
    setfsgid(group);
    syscall(SYS_setgroups, count, groups);
    return descriptor;
}
