/* libelf keeps its own copy of a read-only file's section headers, so they can be changed. */
#include "symbolize/inflation.h"

#include <sys/mman.h>

#include "base/deflate.h"
#include "base/memory.h"
#include "base/text.h"
#include "symbolize/elf_file.h"

enum {
    HUGE_PAGE = 2 << 20,
};

/* These tell of variables, macros and names, and can be a third of all. */
static bool is_never_read(const char *name)
{
    static const char *const beginnings[] = {"loc", "mac", "pub", "aranges"};
    for (size_t index = 0; index < COUNT_OF(beginnings); index++)
        if (text_starts_with(name, beginnings[index]))
            return true;
    return false;
}

static void *inflate_section(Elf_Scn *section, GElf_Shdr *header)
{
    GElf_Chdr compression;
    Elf_Data *data = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);
    if (!data || !raw || !gelf_getchdr(section, &compression) ||
        compression.ch_type != ELFCOMPRESS_ZLIB || !compression.ch_size)
        return NULL;
    size_t size = compression.ch_size;
    SCOPED_MEMORY void *bytes = NULL;
    if (posix_memalign(&bytes, size < HUGE_PAGE ? sizeof(void *) : HUGE_PAGE, size))
        return NULL;
    madvise(bytes, size / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    struct reader packed = reader_from(reader_make(raw->d_buf, raw->d_size), sizeof(Elf64_Chdr));
    header->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
    if (!inflate_zlib(packed, bytes, size) || !gelf_update_shdr(section, header))
        return NULL;
    data->d_buf = raw->d_buf = bytes;
    data->d_size = raw->d_size = size;
    data->d_type = raw->d_type = ELF_T_BYTE;
    return take(bytes, NULL);
}

void **inflation_prepare(Elf *elf)
{
    void **buffers = NULL;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_PROGBITS ||
            (header.sh_flags & SHF_ALLOC))
            continue;
        const char *name = elf_section_name(elf, &header);
        if (!text_starts_with(name, ".debug_") && !text_starts_with(name, ".zdebug_"))
            continue;
        if (is_never_read(strchr(name, '_') + 1)) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        } else if (header.sh_flags & SHF_COMPRESSED) {
            arrput(buffers, inflate_section(section, &header));
        }
    }
    return buffers;
}

void inflation_free(void **buffers)
{
    array_each(buffer, buffers)
        free(*buffer);
    arrfree(buffers);
}
