/* One open ELF file, through libelf. */
#include "symbolize/elf_file.h"

#include <elfutils/libdwelf.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "base/text.h"

#define LONGEST_BUILD_ID 64

/*
 * libelf maps the file privately, and the kernel writes the breakpoints of any tracer's file-wide
 * uprobes into such a mapping. A shared one in its place shows the code as it is.
 */
static void hide_from_uprobes(Elf *elf, int descriptor)
{
    size_t size;
    char *image = elf_rawfile(elf, &size);
    if (image)
        (void)mmap(image, size, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0);
}

bool elf_file_init(struct elf_file *file, int descriptor)
{
    *file = (struct elf_file){.descriptor = descriptor};
    if (descriptor < 0)
        return false;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(descriptor, ELF_C_READ_MMAP, NULL);
    hide_from_uprobes(elf, descriptor);
    const Elf64_Ehdr *header = elf64_getehdr(elf);
    if (!header || header->e_machine != EM_X86_64 || header->e_ident[EI_DATA] != ELFDATA2LSB) {
        elf_end(elf);
        close(descriptor);
        return false;
    }
    file->elf = elf;
    return true;
}

void elf_file_deinit(struct elf_file *file)
{
    if (!file->elf)
        return;
    dwarf_end(file->dwarf);
    elf_end(file->elf);
    close(file->descriptor);
    *file = (struct elf_file){0};
}

bool elf_file_load_dwarf(struct elf_file *file)
{
    if (!file->dwarf)
        file->dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL);
    return file->dwarf;
}

static Elf_Scn *find_section(Elf *elf, const char *name, GElf_Shdr *header, bool *has_old_name)
{
    size_t names;
    if (!elf || elf_getshdrstrndx(elf, &names))
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, header) || header->sh_type == SHT_NOBITS)
            continue;
        const char *found = elf_strptr(elf, names, header->sh_name);
        if (!found)
            continue;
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
