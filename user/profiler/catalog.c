/* Opens the files that targets map, and keeps their unwind tables in the kernel. */
#include "user/profiler/catalog.h"

#include <bpf/bpf.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/memory.h"
#include "symbolize/process.h"
#include "symbolize/unwind_table.h"
#include "user/profiler/table_tree.h"

enum {
    SEARCH_LIMIT = 8,
};

struct entry {
    struct catalog_file file;
    struct file_key key;
    uint32_t number, node_count;
    int root;
    int searches;
    bool was_opened;
    int64_t used;
};

struct catalog {
    struct sampler *sampler;
    const struct profiler_options *options;
    pthread_mutex_t changing; /* held for as long as a table takes to build */
    pthread_mutex_t index;    /* held briefly, so that the exporter does not wait for that */
    struct {
        uint32_t key;
        struct entry *value;
    } * entries;
    struct entry **replaced; /* the exporter may still be reading these */
};

/* A file on its way in. */
struct candidate {
    int descriptor, root;
    const char *path;
    bool is_executable;
};

static struct entry *find_entry(struct catalog *catalog, uint32_t number)
{
    pthread_mutex_lock(&catalog->index);
    struct entry *entry = hmget(catalog->entries, number);
    if (entry)
        entry->used = clock_now();
    pthread_mutex_unlock(&catalog->index);
    return entry;
}

static struct entry *make_entry(uint32_t number, const struct file_key *key, const char *path)
{
    struct entry *entry = memory_allocate(1, sizeof(*entry));
    *entry = (struct entry){.file.path = string_copy(path),
                            .key = *key,
                            .number = number,
                            .root = -1,
                            .used = clock_now()};
    return entry;
}

static void publish(struct catalog *catalog, struct entry *entry)
{
    pthread_mutex_lock(&catalog->index);
    struct entry *previous = hmget(catalog->entries, entry->number);
    if (previous)
        arrput(catalog->replaced, previous);
    hmput(catalog->entries, entry->number, entry);
    pthread_mutex_unlock(&catalog->index);
}

static void free_entry(struct entry *entry)
{
    source_lookup_close(entry->file.sources);
    binary_close(entry->file.binary);
    guard_close(&entry->root);
    free(entry->file.path);
    free(entry);
}

static void set_state(const struct catalog *catalog, const struct entry *entry,
                      enum stack_file_state state, uint32_t depth)
{
    struct stack_file value = {
        .number = entry->number, .state = state, .root = entry->node_count - 1, .depth = depth};
    bpf_map_update_elem(sampler_maps(catalog->sampler).files, &entry->key, &value, BPF_EXIST);
}

static void store_table(const struct catalog *catalog, struct entry *entry)
{
    uint32_t depth = 0;
    SCOPED_ARRAY struct unwind_row *rows = unwind_table_build(entry->file.binary);
    SCOPED_ARRAY struct stack_node *nodes = table_tree_build(rows, &depth);
    for (; entry->node_count < arrlenu(nodes); entry->node_count++)
        if (bpf_map_update_elem(sampler_maps(catalog->sampler).nodes,
                                &(struct stack_node_key){entry->number, entry->node_count},
                                &nodes[entry->node_count], BPF_ANY))
            break;
    set_state(catalog, entry,
              entry->node_count == arrlenu(nodes) ? STACK_FILE_READY : STACK_FILE_NO_TABLE, depth);
}

/* Returns the binary if it is new. */
static struct binary *load_mapped(struct catalog *catalog, const struct candidate *candidate,
                                  const void *mapped_at)
{
    struct stack_query answer;
    if (!sampler_identify(catalog->sampler, mapped_at, &answer))
        return NULL;
    const struct entry *known = find_entry(catalog, answer.number);
    if (known && known->was_opened)
        return NULL;
    struct entry *entry = make_entry(answer.number, &answer.key, candidate->path);
    entry->was_opened = true;
    entry->file.is_executable = candidate->is_executable;
    entry->root = fcntl(candidate->root, F_DUPFD_CLOEXEC, 0);
    struct binary_options options = {.path = candidate->path,
                                     .root = entry->root,
                                     .debug_folders = catalog->options->debug_folders};
    if (binary_open(&entry->file.binary, candidate->descriptor, &options, &(struct error){0}))
        set_state(catalog, entry, STACK_FILE_NO_TABLE, 0);
    else
        store_table(catalog, entry);
    struct binary *binary = entry->file.binary;
    publish(catalog, entry);
    return binary;
}

/* stat() and the kernel side disagree about a file on an overlay, so the kernel side is asked. */
static struct binary *load_file(struct catalog *catalog, const struct candidate *candidate)
{
    void *page = mmap(NULL, 1, PROT_NONE, MAP_SHARED, candidate->descriptor, 0);
    if (page == MAP_FAILED)
        return NULL;
    struct binary *binary = load_mapped(catalog, candidate, page);
    munmap(page, 1);
    return binary;
}

/* Every 64-bit process has the same vDSO as covtrace. */
static void load_vdso(struct catalog *catalog, int root)
{
    const Elf64_Ehdr *image = (const void *)getauxval(AT_SYSINFO_EHDR);
    SCOPED_DESCRIPTOR int copy = memfd_create("vdso", MFD_CLOEXEC);
    if (image && write(copy, image, image->e_shoff + image->e_shnum * image->e_shentsize) > 0)
        load_mapped(catalog, &(struct candidate){copy, root, "[vdso]", false}, image);
}

static void load_mappings(struct catalog *catalog, pid_t pid)
{
    pid_t thread = process_live_thread(pid);
    SCOPED_DESCRIPTOR int root = process_open(thread, "root", O_PATH);
    SCOPED_DESCRIPTOR int program = process_open(thread, "exe", O_PATH);
    struct stat status = {0};
    if (pid == catalog->options->pid)
        fstat(program, &status);
    SCOPED(mappings_free) struct mapping *mappings = process_read_mappings(thread);
    array_each(mapping, mappings) {
        if (!mapping->executable || mapping->shared || !mapping->inode)
            continue;
        SCOPED_DESCRIPTOR int descriptor = process_open_mapping(thread, mapping);
        load_file(catalog, &(struct candidate){descriptor, root, mapping->path,
                                               mapping->inode == status.st_ino});
    }
}

void catalog_load_process(struct catalog *catalog, pid_t pid)
{
    pthread_mutex_lock(&catalog->changing);
    load_mappings(catalog, pid);
    pthread_mutex_unlock(&catalog->changing);
}

void catalog_load_file(struct catalog *catalog, int file, int root, const char *path)
{
    pthread_mutex_lock(&catalog->changing);
    load_file(catalog, &(struct candidate){file, root, path, false});
    pthread_mutex_unlock(&catalog->changing);
}

/* A guess that spares the command's first samples: its libraries lie beside covtrace's libc. */
static void load_with_libraries(struct catalog *catalog, int root, const char *name,
                                bool is_command)
{
    SCOPED_MEMORY char *path = realpath(name, NULL);
    SCOPED_DESCRIPTOR int descriptor = path ? file_open_regular(AT_FDCWD, path, 0) : -1;
    const struct binary *binary =
        load_file(catalog, &(struct candidate){descriptor, root, path, is_command});
    Dl_info libc;
    if (!binary || !dladdr(gnu_get_libc_version(), &libc))
        return;
    int folder_length = basename(libc.dli_fname) - libc.dli_fname;
    struct reader names = elf_find_section(binary_elf(binary), ".dynstr").data;
    struct reader entries = elf_find_section(binary_elf(binary), ".dynamic").data;
    while (reader_left(&entries)) {
        uint64_t tag = reader_u64(&entries);
        struct reader value = reader_from(names, reader_u64(&entries));
        const char *needed = tag == DT_NEEDED ? reader_string(&value) : "";
        SCOPED_MEMORY char *library =
            string_format("%.*s%s", folder_length, libc.dli_fname, needed);
        if (*needed && !strchr(needed, '/'))
            load_with_libraries(catalog, root, library, false);
    }
}

void catalog_load_target(struct catalog *catalog)
{
    const struct profiler_options *options = catalog->options;
    SCOPED_DESCRIPTOR int root = open("/", O_PATH | O_CLOEXEC);
    load_vdso(catalog, root);
    if (options->command) {
        load_with_libraries(catalog, root, options->command, true);
        return;
    }
    SCOPED_ARRAY pid_t *family = options->pid ? process_list_family(options->pid) : NULL;
    array_each(pid, family)
        load_mappings(catalog, *pid);
}

/* The kernel side knows a file's name, which is all that is left of one that cannot be opened. */
static struct entry *add_by_name(struct catalog *catalog, uint32_t number)
{
    int files = sampler_maps(catalog->sampler).files;
    struct file_key key;
    for (const void *previous = NULL; !bpf_map_get_next_key(files, previous, &key);
         previous = &key) {
        struct stack_file value;
        if (bpf_map_lookup_elem(files, &key, &value) == 0 && value.number == number) {
            struct entry *entry = make_entry(number, &key, value.name);
            publish(catalog, entry);
            return entry;
        }
    }
    return NULL;
}

void catalog_load_wanted(struct catalog *catalog, uint32_t number, pid_t pid)
{
    pthread_mutex_lock(&catalog->changing);
    struct entry *entry = find_entry(catalog, number);
    if (!entry || (!entry->was_opened && entry->searches < SEARCH_LIMIT)) {
        load_mappings(catalog, pid);
        entry = find_entry(catalog, number) ?: add_by_name(catalog, number);
        if (entry && !entry->was_opened && process_live_thread(pid) >= 0 &&
            ++entry->searches == SEARCH_LIMIT)
            set_state(catalog, entry, STACK_FILE_NO_TABLE, 0);
    }
    pthread_mutex_unlock(&catalog->changing);
}

struct catalog_file *catalog_find(struct catalog *catalog, uint32_t number)
{
    struct entry *entry = find_entry(catalog, number);
    /* The binary is mapped: after a cp over it, reading it would give wrong names. */
    if (entry && entry->file.binary && binary_has_changed(entry->file.binary)) {
        source_lookup_close(take(entry->file.sources, NULL));
        binary_close(take(entry->file.binary, NULL));
    }
    return entry ? &entry->file : NULL;
}

static void free_replaced(struct catalog *catalog)
{
    array_each(entry, catalog->replaced)
        free_entry(*entry);
    arrfree(catalog->replaced);
}

static void remove_table(const struct catalog *catalog, const struct entry *entry)
{
    struct sampler_maps maps = sampler_maps(catalog->sampler);
    bpf_map_delete_elem(maps.files, &entry->key);
    for (uint32_t index = 0; index < entry->node_count; index++)
        bpf_map_delete_elem(maps.nodes, &(struct stack_node_key){entry->number, index});
}

void catalog_evict(struct catalog *catalog, int64_t moment)
{
    pthread_mutex_lock(&catalog->changing);
    for (size_t index = hmlenu(catalog->entries); index-- > 0;) {
        struct entry *entry = catalog->entries[index].value;
        bool is_vdso = !entry->key.inode;
        if (entry->used >= moment || entry->file.is_executable || is_vdso)
            continue;
        remove_table(catalog, entry);
        (void)hmdel(catalog->entries, entry->number);
        free_entry(entry);
    }
    free_replaced(catalog);
    pthread_mutex_unlock(&catalog->changing);
}

struct catalog *catalog_open(struct sampler *sampler, const struct profiler_options *options)
{
    struct catalog *catalog = memory_allocate(1, sizeof(*catalog));
    *catalog = (struct catalog){.sampler = sampler,
                                .options = options,
                                .changing = PTHREAD_MUTEX_INITIALIZER,
                                .index = PTHREAD_MUTEX_INITIALIZER};
    return catalog;
}

void catalog_close(struct catalog *catalog)
{
    if (!catalog)
        return;
    for (size_t index = 0; index < hmlenu(catalog->entries); index++)
        free_entry(catalog->entries[index].value);
    hmfree(catalog->entries);
    free_replaced(catalog);
    free(catalog);
}
