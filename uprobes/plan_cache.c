/* A file for each plan, named by its key. The ones that were used longest ago make room. */
#include "uprobes/plan_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <nettle/sha2.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/search.h"
#include "uprobes/plan_file.h"

#define USUAL_FOLDER "/var/cache/covtrace-plans"
/* Of a program and its debug files. A smaller one is planned in a fifth of a second or less. */
#define LEAST_INPUT (8 << 20)
#define FOLDER_SIZE_LIMIT (INT64_C(1) << 30)

enum {
    KEY_LENGTH = 2 * SHA256_DIGEST_SIZE,
};

struct entry {
    char name[KEY_LENGTH + 1];
    int64_t size, used;
};

static void hash_bytes(struct sha256_ctx *hash, const void *bytes, size_t size)
{
    sha256_update(hash, sizeof(size), (const uint8_t *)&size);
    if (size)
        sha256_update(hash, size, bytes);
}

static void hash_globs(struct sha256_ctx *hash, char *const *globs)
{
    hash_bytes(hash, &(size_t){arrlenu(globs)}, sizeof(size_t));
    array_each(glob, globs)
        hash_bytes(hash, *glob, strlen(*glob));
}

/* PLANNER_DIGEST is that of the planner's source. */
static char *make_key(struct binary *binary, const struct binary_files *files,
                      const struct plan_options *options)
{
    struct sha256_ctx hash;
    sha256_init(&hash);
    SCOPED_MEMORY char *settings =
        string_format("%s %s %d %d %d %s", PLANNER_DIGEST, binary_identity(binary), options->level,
                      options->branches, options->counts, basename(binary_options(binary)->path));
    hash_bytes(&hash, settings, strlen(settings));
    hash_globs(&hash, options->filter->includes);
    hash_globs(&hash, options->filter->excludes);
    hash_globs(&hash, options->filter->functions);
    for (const struct stat *file = files->all; file < files->all + COUNT_OF(files->all); file++) {
        uint64_t marks[] = {file->st_dev, file->st_ino, file->st_size, file->st_ctim.tv_sec,
                            file->st_ctim.tv_nsec};
        hash_bytes(&hash, marks, sizeof(marks));
    }
    uint8_t digest[SHA256_DIGEST_SIZE];
    sha256_digest(&hash, sizeof(digest), digest);
    return elf_format_id(digest, sizeof(digest));
}

static bool is_large(const struct binary_files *files)
{
    size_t size = 0;
    for (size_t index = 0; index < COUNT_OF(files->all); index++)
        size += files->all[index].st_size;
    return size >= LEAST_INPUT;
}

/* -1 unless it is this user's alone. */
static int open_folder(const char *path)
{
    mkdir(path, 0700);
    SCOPED_DESCRIPTOR int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat status;
    if (fstat(folder, &status) || status.st_uid != geteuid() || (status.st_mode & 077))
        return -1;
    return take(folder, -1);
}

static bool load(int folder, const char *key, struct plan *plan)
{
    SCOPED_STREAM FILE *stream = fdopen(file_open_regular(folder, key, 0), "r");
    if (!stream)
        return false;
    if (!plan_file_read(stream, plan)) {
        unlinkat(folder, key, 0);
        return false;
    }
    futimens(fileno(stream), NULL);
    return true;
}

static int compare_newest_first(const void *left, const void *right)
{
    return ORDER(((const struct entry *)right)->used, ((const struct entry *)left)->used);
}

static void make_room(int folder, int64_t wanted)
{
    SCOPED_ARRAY struct entry *entries = NULL;
    DIR *listing = fdopendir(openat(folder, ".", O_RDONLY | O_CLOEXEC));
    if (!listing)
        return;
    struct stat status;
    for (const struct dirent *item; (item = readdir(listing));) {
        if (strlen(item->d_name) != KEY_LENGTH || fstatat(folder, item->d_name, &status, 0))
            continue;
        arrput(entries, ((struct entry){.size = status.st_size, .used = status.st_mtime}));
        memcpy(arrlast(entries).name, item->d_name, KEY_LENGTH);
    }
    closedir(listing);
    array_sort(entries, compare_newest_first);
    array_each(entry, entries) {
        wanted += entry->size;
        if (wanted > FOLDER_SIZE_LIMIT)
            unlinkat(folder, entry->name, 0);
    }
}

/* The file has no name until it is whole. */
static void store(int folder, const char *key, const struct plan *plan)
{
    SCOPED_STREAM FILE *stream =
        fdopen(openat(folder, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600), "w");
    if (!stream)
        return;
    plan_file_write(stream, plan);
    if (fflush(stream) || ferror(stream) || ftell(stream) > FOLDER_SIZE_LIMIT)
        return;
    make_room(folder, ftell(stream));
    SCOPED_MEMORY char *path = string_format("/proc/self/fd/%d", fileno(stream));
    (void)!linkat(AT_FDCWD, path, folder, key, AT_SYMLINK_FOLLOW);
}

int plan_init_cached(struct plan *plan, struct binary *binary, const struct plan_options *options,
                     struct error *error)
{
    const char *path = secure_getenv("COVTRACE_PLAN_CACHE") ?: USUAL_FOLDER;
    struct binary_files files = binary_files(binary);
    SCOPED_DESCRIPTOR int folder = is_large(&files) ? open_folder(path) : -1;
    if (folder < 0)
        return plan_init(plan, binary, options, error);
    SCOPED_MEMORY char *key = make_key(binary, &files, options);
    if (load(folder, key, plan))
        return 0;
    if (plan_init(plan, binary, options, error))
        return -1;
    if (!plan->has_other_inputs)
        store(folder, key, plan);
    return 0;
}
