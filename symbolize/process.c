/* A live process as /proc shows it. */
#include "symbolize/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    PROC_FILE_LIMIT = 256 << 20,
    KERNEL_PF_FORKNOEXEC = 0x40,
};

int process_open(pid_t thread, const char *name, int flags)
{
    SCOPED_MEMORY char *path = string_format("/proc/%d/%s", thread, name);
    return open(path, flags | O_CLOEXEC);
}

static char *read_text(pid_t thread, const char *name)
{
    SCOPED_DESCRIPTOR int descriptor = process_open(thread, name, O_RDONLY);
    return descriptor < 0 ? NULL : file_read(descriptor, PROC_FILE_LIMIT, NULL);
}

int process_read_status(pid_t pid, struct process_status *status)
{
    SCOPED_MEMORY char *text = read_text(pid, "stat");
    const char *name = text ? strchr(text, '(') : NULL;
    const char *rest = name ? strrchr(name, ')') : NULL;
    if (!rest)
        return -1;
    snprintf(status->name, sizeof(status->name), "%.*s", (int)(rest - name - 1), name + 1);
    unsigned flags;
    if (sscanf(rest, ") %*c %d %*s%*s%*s%*s %u %*s%*s%*s%*s%*s%*s%*s%*s%*s%*s%*s%*s %" SCNu64,
               &status->parent, &flags, &status->start_ticks) != 3)
        return -1;
    status->has_executed = !(flags & KERNEL_PF_FORKNOEXEC);
    return 0;
}

/* The last number on a line of /proc/PID/status. */
static long last_number(pid_t pid, const char *label, long otherwise)
{
    SCOPED_MEMORY char *status = read_text(pid, "status");
    const char *line = status ? strstr(status, label) : NULL;
    if (!line)
        return otherwise;
    const char *number = strchrnul(line + 1, '\n');
    while (number > line && *number != '\t')
        number--;
    return strtol(number, NULL, 10);
}

pid_t process_inner_pid(pid_t pid)
{
    return last_number(pid, "\nNStgid:", pid);
}

uid_t process_file_user(pid_t pid)
{
    return last_number(pid, "\nUid:", 0);
}

static pid_t *list_numbers(const char *path)
{
    pid_t *numbers = NULL;
    DIR *folder = opendir(path);
    if (!folder)
        return NULL;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        pid_t number = strtol(entry->d_name, NULL, 10);
        if (number > 0)
            arrput(numbers, number);
    }
    closedir(folder);
    return numbers;
}

pid_t *process_list_all(void)
{
    return list_numbers("/proc");
}

pid_t *process_list_threads(pid_t pid)
{
    SCOPED_MEMORY char *path = string_format("/proc/%d/task", pid);
    return list_numbers(path);
}

pid_t *process_list_family(pid_t pid)
{
    SCOPED_ARRAY pid_t *all = process_list_all();
    SCOPED_ARRAY pid_t *parents = NULL;
    array_each(other, all) {
        struct process_status status;
        pid_t parent = *other == pid || process_read_status(*other, &status) ? 0 : status.parent;
        arrput(parents, parent);
    }
    pid_t *family = NULL;
    arrput(family, pid);
    for (size_t next = 0; next < arrlenu(family); next++)
        for (size_t index = 0; index < arrlenu(parents); index++)
            if (parents[index] == family[next])
                arrput(family, all[index]);
    return family;
}

static bool has_memory(pid_t thread)
{
    SCOPED_MEMORY char *pages = read_text(thread, "statm");
    return pages && strtoull(pages, NULL, 10) > 0;
}

pid_t process_live_thread(pid_t pid)
{
    if (has_memory(pid))
        return pid;
    SCOPED_ARRAY pid_t *threads = process_list_threads(pid);
    array_each(thread, threads)
        if (has_memory(*thread))
            return *thread;
    return -1;
}

int process_check(pid_t pid, struct error *error)
{
    SCOPED_MEMORY char *status = read_text(pid, "status");
    const char *field = status ? strstr(status, "\nTgid:") : NULL;
    if (!field)
        return fail(error, ERROR_NO_PROCESS, "there is no process %d; find its id with pgrep", pid);
    pid_t leader = strtol(field + strlen("\nTgid:"), NULL, 10);
    if (leader != pid)
        return fail(error, ERROR_NO_PROCESS, "%d is a thread of process %d; use -p %d", pid, leader,
                    leader);
    pid_t thread = process_live_thread(pid);
    if (thread < 0)
        return fail(error, ERROR_NO_PROCESS,
                    "process %d has exited or is a kernel thread; choose a running program", pid);
    SCOPED_DESCRIPTOR int memory = process_open(thread, "mem", O_RDONLY);
    if (memory < 0)
        return fail(error, ERROR_NOT_PERMITTED,
                    "cannot read process %d: %m; run covtrace with sudo", pid);
    return 0;
}

static bool parse_mapping(char *line, const char *root, struct mapping *mapping)
{
    static const char deleted[] = " (deleted)";
    char modes[5];
    unsigned major, minor;
    int path_at = 0;
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n",
               &mapping->start, &mapping->end, modes, &mapping->offset, &major, &minor,
               &mapping->inode, &path_at) != 7)
        return false;
    mapping->device = makedev(major, minor);
    mapping->writable = modes[1] == 'w';
    mapping->executable = modes[2] == 'x';
    mapping->shared = modes[3] == 's';
    char *path = line + path_at;
    size_t length = strlen(path);
    if (length > strlen(deleted) && strcmp(path + length - strlen(deleted), deleted) == 0)
        path[length - strlen(deleted)] = '\0';
    /* The kernel spells a path from the reader's root, which under chroot is not the process's. */
    if (text_starts_with(path, root) && path[strlen(root)] == '/')
        path += strlen(root);
    mapping->path = string_copy(path);
    return true;
}

struct mapping *process_read_mappings(pid_t thread)
{
    SCOPED_MEMORY char *text = read_text(thread, "maps");
    SCOPED_MEMORY char *link = string_format("/proc/%d/root", thread);
    char root[PATH_MAX] = "";
    (void)!readlink(link, root, sizeof(root) - 1);
    struct mapping *mappings = NULL;
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        struct mapping mapping;
        if (parse_mapping(line, root, &mapping))
            arrput(mappings, mapping);
    }
    return mappings;
}

void mappings_free(struct mapping **mappings)
{
    array_each(mapping, *mappings)
        free(mapping->path);
    arrfree(*mappings);
}

static int keep_if_inode(int descriptor, uint64_t inode)
{
    struct stat status;
    if (descriptor < 0 || (fstat(descriptor, &status) == 0 && status.st_ino == inode))
        return descriptor;
    close(descriptor);
    errno = ESTALE;
    return -1;
}

int process_open_mapping(pid_t thread, const struct mapping *mapping)
{
    SCOPED_DESCRIPTOR int folder = process_open(thread, "", O_PATH);
    SCOPED_MEMORY char *link =
        string_format("map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    int descriptor = file_open_regular(folder, link, 0);
    if (descriptor >= 0)
        return descriptor;

    /* map_files takes CAP_SYS_ADMIN. Overlay file systems alter the device, but not the inode. */
    SCOPED_DESCRIPTOR int root = process_open(thread, "root", O_PATH);
    descriptor = keep_if_inode(file_open_in_root(root, mapping->path), mapping->inode);
    return descriptor >= 0 ? descriptor
                           : keep_if_inode(file_open_regular(folder, "exe", 0), mapping->inode);
}

bool process_is_executable(pid_t thread, int file)
{
    SCOPED_DESCRIPTOR int executable = process_open(thread, "exe", O_PATH);
    struct stat one, other;
    return fstat(executable, &one) == 0 && fstat(file, &other) == 0 && one.st_ino == other.st_ino &&
           one.st_dev == other.st_dev;
}

bool mapping_holds_file_code(const struct mapping *mapping)
{
    return mapping->executable && mapping->inode && mapping->path[0] == '/' &&
           !(mapping->shared && text_starts_with(mapping->path, "/memfd:"));
}

int process_open_memory(pid_t pid)
{
    return process_open(process_live_thread(pid), "mem", O_RDWR);
}
