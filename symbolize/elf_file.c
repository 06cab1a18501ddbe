/* One open ELF file, through libelf. */
#include "symbolize/elf_file.h"

#include <elfutils/libdwelf.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"
#include "symbolize/inflation.h"
#include "symbolize/truncation.h"

#define LONGEST_BUILD_ID 64
#define FILE_SIZE_LIMIT (INT64_C(16) << 30)
#define SEGMENT_LIMIT 1024
#define INFLATION_BASE (UINT64_C(64) << 20)
#define INFLATION_FACTOR 32
#define INFLATION_LIMIT (UINT64_C(16) << 30)

/* Comes before libelf, which allocates for every section that a file claims. */
static bool has_modest_header(struct elf_file *file)
{
    Elf64_Ehdr header;
    if (fstat(file->descriptor, &file->status) ||
        pread(file->descriptor, &header, sizeof(header), 0) != sizeof(header) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_ident[EI_DATA] != ELFDATA2LSB || header.e_machine != EM_X86_64)
        return false;
    /* A count of 0 says that the real one is too large for the header. */
    uint64_t sections = header.e_shnum;
    if (!sections && header.e_shoff)
        (void)!pread(file->descriptor, &sections, sizeof(sections),
                     (off_t)(header.e_shoff + offsetof(Elf64_Shdr, sh_size)));
    if (file->status.st_size > FILE_SIZE_LIMIT)
        file->excess = "it is larger than 16 GiB";
    else if (sections > UINT16_MAX)
        file->excess = "it has more than 65,535 sections";
    else if (header.e_phnum > SEGMENT_LIMIT)
        file->excess = "it has more than 1,024 segments";
    return !file->excess;
}

/*
 * libelf maps the file privately, and the kernel writes the breakpoints of any tracer's file-wide
 * uprobes into such a mapping. A shared one in its place shows the code as it is.
 */
static void map_file(struct elf_file *file)
{
    elf_version(EV_CURRENT);
    file->guard = truncation_guard_begin();
    file->elf = elf_begin(file->descriptor, ELF_C_READ_MMAP, NULL);
    size_t size = 0;
    char *image = elf_rawfile(file->elf, &size);
    if (image)
        (void)mmap(image, size, PROT_READ, MAP_SHARED | MAP_FIXED, file->descriptor, 0);
    truncation_guard_narrow(file->guard, image, size);
}

const char *elf_section_name(Elf *elf, const GElf_Shdr *header)
{
    size_t names;
    return elf_getshdrstrndx(elf, &names) ? "" : elf_strptr(elf, names, header->sh_name) ?: "";
}

/* Whether a flag marks a section as compressed or, `by_name`, the old ".zdebug" does. */
static uint64_t sum_inflated_sizes(Elf *elf, bool by_name)
{
    uint64_t sum = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) ||
            !(by_name ? text_starts_with(elf_section_name(elf, &header), ".zdebug")
                      : (header.sh_flags & SHF_COMPRESSED) != 0))
            continue;
        struct reader bytes = reader_from(elf_content(elf), header.sh_offset);
        reader_bytes(&bytes, by_name ? strlen("ZLIB") : offsetof(Elf64_Chdr, ch_size));
        uint64_t size = by_name ? be64toh(reader_u64(&bytes)) : reader_u64(&bytes);
        sum += MIN(size, INFLATION_LIMIT);
    }
    return sum;
}

/* The table of names may be compressed too, so the flags are judged before any name is read. */
static bool inflates_modestly(struct elf_file *file)
{
    uint64_t size = file->status.st_size;
    uint64_t limit = MIN(INFLATION_BASE + INFLATION_FACTOR * size, INFLATION_LIMIT);
    uint64_t sum = sum_inflated_sizes(file->elf, false);
    if (sum < limit)
        sum += sum_inflated_sizes(file->elf, true);
    if (sum >= limit)
        file->excess = "its sections inflate to more than 32 times its size, or to 16 GiB";
    file->inflated_size = size + sum;
    return !file->excess;
}

static void release(struct elf_file *file)
{
    if (file->guard)
        truncation_guard_end(file->guard);
    dwarf_end(file->dwarf);
    elf_end(file->elf);
    inflation_free(file->inflated);
    guard_close(&file->descriptor);
    *file = (struct elf_file){.excess = file->excess};
}

bool elf_file_init(struct elf_file *file, int descriptor)
{
    *file = (struct elf_file){.descriptor = descriptor};
    if (has_modest_header(file))
        map_file(file);
    if (elf64_getehdr(file->elf) && inflates_modestly(file))
        return true;
    release(file);
    return false;
}

void elf_file_deinit(struct elf_file *file)
{
    if (file->elf)
        release(file);
}

bool elf_file_has_changed(const struct elf_file *file)
{
    return file->elf && (truncation_guard_has_tripped(file->guard) ||
                         !file_is_unchanged(file->descriptor, &file->status));
}

bool elf_file_load_dwarf(struct elf_file *file)
{
    if (!take(file->has_tried_dwarf, true)) {
        file->inflated = inflation_prepare(file->elf);
        file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    }
    return file->dwarf;
}

static Elf_Scn *find_section(Elf *elf, const char *name, GElf_Shdr *header, bool *has_old_name)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
            continue;
        const char *found = elf_section_name(elf, header);
        *has_old_name = text_starts_with(found, ".zdebug_") && strcmp(found + 2, name + 1) == 0;
        if (*has_old_name || strcmp(found, name) == 0)
            return section;
    }
    return NULL;
}

bool elf_has_section(Elf *elf, const char *name)
{
    return find_section(elf, name, &(GElf_Shdr){0}, &(bool){false});
}

struct elf_section elf_find_section(Elf *elf, const char *name)
{
    struct elf_section absent = {.data = reader_make(NULL, 0)};
    GElf_Shdr header;
    bool has_old_name;
    Elf_Scn *section = find_section(elf, name, &header, &has_old_name);
    if (!section || ((header.sh_flags & SHF_COMPRESSED) && elf_compress(section, 0, 0) < 0))
        return absent;
    if (has_old_name)
        elf_compress_gnu(section, 0, 0); /* fails harmlessly when libdw has done it already */
    Elf_Data *data = elf_getdata(section, NULL);
    if (!data)
        return absent;
    return (struct elf_section){header.sh_addr, reader_make(data->d_buf, data->d_size)};
}

bool elf_find_segment(Elf *elf, uint32_t type, GElf_Phdr *segment)
{
    for (int i = 0; gelf_getphdr(elf, i, segment); i++)
        if (segment->p_type == type)
            return true;
    return false;
}

struct reader elf_content(Elf *elf)
{
    size_t size = 0;
    const char *content = elf_rawfile(elf, &size);
    return reader_make(content, size);
}

char *elf_format_id(const uint8_t *bytes, size_t size)
{
    char *text = memory_allocate(size * 2 + 1, 1);
    for (size_t i = 0; i < size; i++)
        snprintf(text + i * 2, 3, "%02x", bytes[i]);
    return text;
}

char *elf_build_id(Elf *elf)
{
    const void *bytes;
    ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
    return size >= 2 && size <= LONGEST_BUILD_ID ? elf_format_id(bytes, size) : NULL;
}
