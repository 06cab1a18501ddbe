/* What a stopped process is, what it exports, and its bytes. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/file.h"
#include "uprobes/remote/state.h"

enum {
    STATUS_LIMIT = 1 << 20,
    SEGMENT_LIMIT = 32,
    DYNAMIC_LIMIT = 512,
    CHAIN_LIMIT = 256,
    NAME_LIMIT = 64,
};

int remote_read(const struct remote *remote, uint64_t address, void *bytes, size_t size)
{
    errno = EIO;
    return pread(remote->memory, bytes, size, (off_t)address) == (ssize_t)size ? 0 : -1;
}

int remote_write(const struct remote *remote, uint64_t address, const void *bytes, size_t size)
{
    errno = EIO;
    return pwrite(remote->memory, bytes, size, (off_t)address) == (ssize_t)size ? 0 : -1;
}

char *remote_status_field(pid_t thread, const char *name)
{
    SCOPED_DESCRIPTOR int file = process_open(thread, "status", O_RDONLY);
    SCOPED_MEMORY char *status = file_read(file, STATUS_LIMIT, NULL);
    SCOPED_MEMORY char *label = string_format("\n%s:\t", name);
    const char *value = status ? strstr(status, label) : NULL;
    return value ? string_format("%.*s", (int)strcspn(value + strlen(label), "\n"),
                                 value + strlen(label))
                 : NULL;
}

/*
 * A process that shares the descriptors is not stopped. It could put any file that it can name in
 * the memfd's place, which covtrace would then write to as root.
 */
int remote_open_memfd(pid_t thread, long number, size_t size)
{
    SCOPED_MEMORY char *name = string_format("fd/%ld", number);
    SCOPED_DESCRIPTOR int handle = process_open(thread, name, O_PATH);
    SCOPED_DESCRIPTOR int model = memfd_create("model", MFD_CLOEXEC);
    struct stat found, expected;
    if (handle < 0 || model < 0 || fstat(handle, &found) || fstat(model, &expected))
        return -1;
    errno = ESTALE;
    if (found.st_dev != expected.st_dev || found.st_size)
        return -1;
    SCOPED_MEMORY char *link = string_format("/proc/self/fd/%d", handle);
    SCOPED_DESCRIPTOR int file = open(link, O_RDWR | O_CLOEXEC);
    return ftruncate(file, (off_t)size) || fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW)
               ? -1
               : take(file, -1);
}

const struct remote_target *remote_target(struct remote *remote)
{
    if (!remote->target.pid) {
        pid_t thread = process_live_thread(remote->options.pid);
        SCOPED_MEMORY char *features = remote_status_field(thread, "x86_Thread_features");
        remote->mappings = process_read_mappings(thread);
        remote->target =
            (struct remote_target){remote->options.pid, arrlenu(remote->threads),
                                   features && strstr(features, "shstk"), remote->mappings};
    }
    return &remote->target;
}

/* A loaded module's tables, by their addresses in the target. */
struct exports {
    uint64_t bias, hashes, symbols, names;
};

static uint32_t read_word(const struct remote *remote, uint64_t address)
{
    uint32_t word = 0;
    remote_read(remote, address, &word, sizeof(word));
    return word;
}

static bool find_exports(const struct remote *remote, uint64_t start, struct exports *exports)
{
    Elf64_Ehdr header;
    Elf64_Phdr segments[SEGMENT_LIMIT];
    if (remote_read(remote, start, &header, sizeof(header)) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > SEGMENT_LIMIT ||
        remote_read(remote, start + header.e_phoff, segments, header.e_phnum * sizeof(*segments)))
        return false;
    *exports = (struct exports){.bias = header.e_type == ET_EXEC ? 0 : start};
    for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
        Elf64_Dyn entries[DYNAMIC_LIMIT];
        size_t count = segment->p_memsz / sizeof(*entries);
        if (segment->p_type != PT_DYNAMIC || count > DYNAMIC_LIMIT ||
            remote_read(remote, exports->bias + segment->p_vaddr, entries,
                        count * sizeof(*entries)))
            continue;
        for (const Elf64_Dyn *entry = entries; entry < entries + count; entry++) {
            /* glibc relocates these in place, and musl does not. */
            uint64_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < start ? exports->bias : 0);
            if (entry->d_tag == DT_GNU_HASH)
                exports->hashes = address;
            else if (entry->d_tag == DT_SYMTAB)
                exports->symbols = address;
            else if (entry->d_tag == DT_STRTAB)
                exports->names = address;
        }
    }
    return exports->hashes;
}

static uint64_t look_in(const struct remote *remote, const struct exports *exports,
                        const char *name)
{
    struct {
        uint32_t bucket_count, first_symbol, filter_size, filter_shift;
    } table;
    if (remote_read(remote, exports->hashes, &table, sizeof(table)) || !table.bucket_count)
        return 0;
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (uint8_t)*letter;
    uint64_t buckets = exports->hashes + sizeof(table) + table.filter_size * sizeof(uint64_t);
    uint64_t chains = buckets + table.bucket_count * sizeof(uint32_t);
    uint64_t number = read_word(remote, buckets + hash % table.bucket_count * sizeof(uint32_t));
    for (int step = 0; number && step < CHAIN_LIMIT; step++, number++) {
        uint32_t link = read_word(remote, chains + (number - table.first_symbol) * sizeof(link));
        Elf64_Sym symbol;
        char found[NAME_LIMIT];
        if ((link | 1) == (hash | 1) && strlen(name) < sizeof(found) &&
            !remote_read(remote, exports->symbols + number * sizeof(symbol), &symbol,
                         sizeof(symbol)) &&
            !remote_read(remote, exports->names + symbol.st_name, found, strlen(name) + 1) &&
            memcmp(found, name, strlen(name) + 1) == 0 && symbol.st_shndx != SHN_UNDEF)
            return exports->bias + symbol.st_value;
        if (link & 1)
            break;
    }
    return 0;
}

uint64_t remote_lookup(struct remote *remote, const char *name)
{
    const struct mapping *mappings = remote_target(remote)->mappings;
    array_each(mapping, mappings) {
        /* A module's code is in its first or second mapping. Reading a device could do harm. */
        bool is_module =
            mapping->executable || (mapping < &arrlast(mappings) && mapping[1].executable &&
                                    mapping[1].inode == mapping->inode);
        struct exports exports;
        uint64_t address = mapping->inode && !mapping->offset && !mapping->shared && is_module &&
                                   find_exports(remote, mapping->start, &exports)
                               ? look_in(remote, &exports, name)
                               : 0;
        if (address)
            return address;
    }
    return 0;
}
