/* An executable or shared library: its segments, its identity and what is loaded on demand. */
#include "symbolize/binary.h"

#include <fcntl.h>
#include <gelf.h>
#include <libdeflate.h>

#include "base/memory.h"
#include "symbolize/debug_search.h"
#include "symbolize/symbols.h"

#define PAGE_MASK UINT64_C(0xfff)

struct binary {
    struct binary_options options;
    char *path;
    char **debug_folders;
    struct elf_file file;
    struct allowance *allowance;
    GElf_Phdr *segments; /* the PT_LOADs */
    uint64_t link_base;
    char *identity;
    bool has_searched, has_read_symbols;
    struct debug_files debug;
    struct symbol *symbols;
};

static int explain_excess(const char *path, const char *excess, struct error *error)
{
    return fail(error, ERROR_TOO_LARGE, "%s is over a limit: %s; leave it out with --module", path,
                excess);
}

static int explain_foreign_file(int descriptor, const char *path, struct error *error)
{
    char start[EI_NIDENT + 4] = {0};
    if (pread(descriptor, start, sizeof(start), 0) < 0)
        return fail_errno(error, "cannot read %s", path);
    if (memcmp(start, "#!", 2) == 0)
        return fail(error, ERROR_BAD_INPUT,
                    "%s is a script: covtrace covers compiled programs, so name the one it runs "
                    "with --module",
                    path);
    if (memcmp(start, ELFMAG, SELFMAG) != 0)
        return fail(error, ERROR_BAD_INPUT, "%s is not an ELF program", path);
    if (start[EI_CLASS] == ELFCLASS64 && start[offsetof(Elf64_Ehdr, e_machine)] == EM_X86_64)
        return fail(error, ERROR_BAD_INPUT, "%s is a corrupt ELF file: build it again", path);
    return fail(error, ERROR_BAD_INPUT, "%s is not for x86-64, which covtrace needs", path);
}

static int read_segments(struct binary *binary, struct error *error)
{
    Elf *elf = binary->file.elf;
    struct reader content = elf_content(elf);
    size_t size = reader_left(&content), count = 0;
    elf_getphdrnum(elf, &count);
    binary->link_base = UINT64_MAX;
    GElf_Phdr segment;
    for (size_t i = 0; i < count && gelf_getphdr(elf, i, &segment); i++) {
        if (segment.p_type != PT_LOAD)
            continue;
        if (segment.p_filesz &&
            (segment.p_offset > size || segment.p_filesz > size - segment.p_offset))
            return fail(error, ERROR_BAD_INPUT,
                        "%s is a corrupt ELF file, or cut short: build or copy it again",
                        binary->path);
        arrput(binary->segments, segment);
        if (segment.p_vaddr < binary->link_base)
            binary->link_base = segment.p_vaddr & ~PAGE_MASK;
    }
    int type = elf64_getehdr(elf)->e_type;
    if (!binary->segments || (type != ET_EXEC && type != ET_DYN))
        return fail(error, ERROR_BAD_INPUT,
                    "%s is corrupt, or an ELF file that is neither a program nor a shared library",
                    binary->path);
    return 0;
}

int binary_open(struct binary **binary, int descriptor, const struct binary_options *options,
                struct error *error)
{
    *binary = NULL;
    struct elf_file file;
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return fail_errno(error, "cannot open %s", options->path);
    if (!elf_file_init(&file, copy))
        return file.excess ? explain_excess(options->path, file.excess, error)
                           : explain_foreign_file(descriptor, options->path, error);

    struct binary *opened = memory_allocate(1, sizeof(*opened));
    opened->file = file;
    opened->allowance = memory_allocate(1, sizeof(*opened->allowance));
    allowance_grant(opened->allowance, file.inflated_size);
    opened->path = string_copy(options->path);
    array_each(folder, options->debug_folders)
        arrput(opened->debug_folders, string_copy(*folder));
    opened->options = *options;
    opened->options.path = opened->path;
    opened->options.debug_folders = opened->debug_folders;
    if (read_segments(opened, error)) {
        binary_close(opened);
        return -1;
    }
    *binary = opened;
    return 0;
}

void binary_close(struct binary *binary)
{
    if (!binary)
        return;
    elf_file_deinit(&binary->file);
    debug_files_deinit(&binary->debug);
    arrfree(binary->symbols);
    arrfree(binary->segments);
    strings_free(binary->debug_folders);
    free(binary->allowance);
    free(binary->identity);
    free(binary->path);
    free(binary);
}

bool binary_has_changed(const struct binary *binary)
{
    return elf_file_has_changed(&binary->file) || elf_file_has_changed(&binary->debug.separate) ||
           elf_file_has_changed(&binary->debug.shared);
}

struct allowance *binary_allowance(const struct binary *binary)
{
    return binary->allowance;
}

int binary_check(const struct binary *binary, struct error *error)
{
    if (binary_has_changed(binary))
        return fail(error, ERROR_BAD_INPUT,
                    "%s or its debug file changed while it was being read; try again",
                    binary->path);
    const char *excess = binary->allowance->excess;
    return excess ? explain_excess(binary->path, excess, error) : 0;
}

const char *binary_identity(struct binary *binary)
{
    if (!binary->identity)
        binary->identity = elf_build_id(binary->file.elf);
    if (!binary->identity) {
        struct reader content = elf_content(binary->file.elf);
        size_t size = reader_left(&content);
        binary->identity = string_format("%08x%08x%016zx", libdeflate_crc32(0, content.at, size),
                                         libdeflate_adler32(1, content.at, size), size);
    }
    return binary->identity;
}

static struct debug_files *debug_files(struct binary *binary)
{
    if (!take(binary->has_searched, true)) {
        debug_files_init(&binary->debug, &binary->file, &binary->options);
        allowance_grant(binary->allowance,
                        binary->debug.separate.inflated_size + binary->debug.shared.inflated_size);
    }
    return &binary->debug;
}

Dwarf *binary_dwarf(struct binary *binary)
{
    return debug_files_dwarf(debug_files(binary));
}

Elf *binary_debug_elf(struct binary *binary)
{
    const struct debug_files *debug = debug_files(binary);
    return debug->holder ? debug->holder->elf : debug->separate.elf;
}

struct binary_files binary_files(struct binary *binary)
{
    const struct debug_files *debug = debug_files(binary);
    return (struct binary_files){
        {binary->file.status, debug->separate.status, debug->shared.status}};
}

const char *binary_debug_problem(struct binary *binary)
{
    binary_dwarf(binary);
    return binary->debug.problem;
}

bool binary_has_lines(struct binary *binary)
{
    return binary_dwarf(binary) && elf_has_section(binary_debug_elf(binary), ".debug_line");
}

bool binary_address_of_offset(const struct binary *binary, uint64_t offset, uint64_t *address)
{
    array_each(segment, binary->segments)
        if (offset - segment->p_offset < segment->p_filesz) {
            *address = offset - segment->p_offset + segment->p_vaddr - binary->link_base;
            return true;
        }
    return false;
}

struct reader binary_bytes_at(const struct binary *binary, uint64_t address)
{
    array_each(segment, binary->segments) {
        uint64_t inside = address + binary->link_base - segment->p_vaddr;
        if (inside < segment->p_filesz)
            return reader_make(elf_content(binary->file.elf).at + segment->p_offset + inside,
                               segment->p_filesz - inside);
    }
    return reader_make(NULL, 0);
}

bool binary_offset_of_address(const struct binary *binary, uint64_t address, uint64_t *offset)
{
    struct reader bytes = binary_bytes_at(binary, address);
    if (!bytes.failed)
        *offset = bytes.at - elf_content(binary->file.elf).at;
    return !bytes.failed;
}

uint64_t binary_link_base(const struct binary *binary)
{
    return binary->link_base;
}

const struct binary_options *binary_options(const struct binary *binary)
{
    return &binary->options;
}

Elf *binary_elf(const struct binary *binary)
{
    return binary->file.elf;
}

const struct symbol *binary_symbols(struct binary *binary)
{
    if (!binary->has_read_symbols)
        binary->symbols = symbols_read(binary);
    binary->has_read_symbols = true;
    return binary->symbols;
}

const struct symbol *binary_symbol_at(struct binary *binary, uint64_t address)
{
    return symbols_find(binary_symbols(binary), address);
}
