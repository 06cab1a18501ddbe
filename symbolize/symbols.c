/* Function names from ELF symbol tables and from Go's own table. */
#include "symbolize/symbols.h"

#include <gelf.h>

#include "base/search.h"
#include "symbolize/go_table.h"

/* Go's own names lack the linker's suffixes; public names beat local ones and "__aliases". */
static uint8_t rank_of(const GElf_Sym *entry, const char *name)
{
    bool is_local = GELF_ST_BIND(entry->st_info) == STB_LOCAL;
    return 1 + is_local * 4 + (name[0] == '_') + (name[0] == '_' && name[1] == '_');
}

static void read_table(struct symbol **symbols, Elf *elf, Elf_Scn *section, size_t names,
                       const struct binary *binary)
{
    uint64_t link_base = binary_link_base(binary);
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym entry;
    for (int i = 0; gelf_getsym(data, i, &entry); i++) {
        int type = GELF_ST_TYPE(entry.st_info);
        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || entry.st_shndx == SHN_UNDEF ||
            entry.st_value <= link_base)
            continue;
        const char *name = elf_strptr(elf, names, entry.st_name);
        if (!name || !*allowance_spend_text(binary_allowance(binary), name))
            continue;
        struct symbol symbol = {entry.st_value - link_base, entry.st_size, name,
                                rank_of(&entry, name)};
        arrput(*symbols, symbol);
    }
}

static bool read_tables(struct symbol **symbols, Elf *elf, uint32_t type,
                        const struct binary *binary)
{
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == type) {
            read_table(symbols, elf, section, header.sh_link, binary);
            return true;
        }
    return false;
}

static int compare_symbols(const void *first, const void *second)
{
    const struct symbol *left = first, *right = second;
    return ORDER(left->address, right->address)
               ?: ORDER(!left->size, !right->size)
               ?: ORDER(left->rank, right->rank)
               ?: strcmp(left->name, right->name);
}

struct symbol *symbols_read(struct binary *binary)
{
    struct symbol *symbols = NULL;
    if (!read_tables(&symbols, binary_elf(binary), SHT_SYMTAB, binary))
        read_tables(&symbols, binary_debug_elf(binary), SHT_SYMTAB, binary);
    read_tables(&symbols, binary_elf(binary), SHT_DYNSYM, binary);

    SCOPED_ARRAY struct go_function *functions = go_table_read(binary);
    array_each(function, functions)
        arrput(symbols, ((struct symbol){function->address, function->size, function->name, 0}));
    array_sort(symbols, compare_symbols);
    return symbols;
}

const struct symbol *symbols_find(const struct symbol *symbols, uint64_t address)
{
    size_t after = array_lower_bound(symbols, address, address + 1);
    if (!after)
        return NULL;
    const struct symbol *best =
        &symbols[array_lower_bound(symbols, address, symbols[after - 1].address)];
    return address == best->address || address - best->address < best->size ? best : NULL;
}
