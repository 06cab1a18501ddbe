/* Reads the relocations that the dynamic section lists. */
#include "symbolize/relocations.h"

#include "base/search.h"

static uint64_t dynamic_value(const struct binary *binary, uint64_t tag)
{
    GElf_Phdr segment;
    if (!elf_find_segment(binary_elf(binary), PT_DYNAMIC, &segment))
        return 0;
    struct reader entries = binary_bytes_at(binary, segment.p_vaddr - binary_link_base(binary));
    for (uint64_t found; (found = reader_u64(&entries)) != DT_NULL; reader_u64(&entries))
        if (found == tag)
            return reader_u64(&entries);
    return 0;
}

static struct reader dynamic_table(const struct binary *binary, uint64_t tag, uint64_t size_tag)
{
    uint64_t address = dynamic_value(binary, tag) - binary_link_base(binary);
    struct reader bytes = binary_bytes_at(binary, address);
    return reader_slice(&bytes, dynamic_value(binary, size_tag));
}

static uint64_t stored_pointer(const struct binary *binary, uint64_t address)
{
    struct reader bytes = binary_bytes_at(binary, address);
    uint64_t value = reader_u64(&bytes);
    return value ? value - binary_link_base(binary) : 0;
}

static void read_explicit(struct relocation **relocations, const struct binary *binary)
{
    uint64_t link_base = binary_link_base(binary);
    for (struct reader table = dynamic_table(binary, DT_RELA, DT_RELASZ); reader_left(&table);) {
        uint64_t place = reader_u64(&table), type = ELF64_R_TYPE(reader_u64(&table));
        uint64_t addend = reader_u64(&table);
        struct relocation relocation = {place - link_base,
                                        type == R_X86_64_RELATIVE ? addend - link_base : 0};
        arrput(*relocations, relocation);
    }
}

/* An even word is a place. An odd one is a bitmap of the 63 places that follow the last. */
static void read_packed(struct relocation **relocations, const struct binary *binary)
{
    uint64_t next = 0;
    for (struct reader table = dynamic_table(binary, DT_RELR, DT_RELRSZ); reader_left(&table);) {
        uint64_t word = reader_u64(&table), bitmap = word & 1 ? word >> 1 : 1;
        if (!(word & 1))
            next = word - binary_link_base(binary);
        if (!allowance_spend(binary_allowance(binary),
                             __builtin_popcountll(bitmap) * sizeof(**relocations)))
            return;
        for (uint64_t place = next; bitmap; bitmap >>= 1, place += RELOCATION_SIZE)
            if (bitmap & 1)
                arrput(*relocations, ((struct relocation){place, stored_pointer(binary, place)}));
        next += RELOCATION_SIZE * (word & 1 ? 63 : 1);
    }
}

static int compare_relocations(const void *first, const void *second)
{
    const struct relocation *left = first, *right = second;
    return ORDER(left->address, right->address) ?: ORDER(left->target, right->target);
}

struct relocation *relocations_read(const struct binary *binary)
{
    struct relocation *relocations = NULL;
    read_explicit(&relocations, binary);
    read_packed(&relocations, binary);
    array_sort(relocations, compare_relocations);
    return relocations;
}

uint64_t relocations_pointer_at(const struct relocation *relocations, const struct binary *binary,
                                uint64_t address)
{
    size_t index = array_lower_bound(relocations, address, address);
    if (index < arrlenu(relocations) && relocations[index].address == address)
        return relocations[index].target;
    return stored_pointer(binary, address);
}

static uint64_t find_symbol_number(struct reader table, uint64_t place)
{
    while (reader_left(&table)) {
        uint64_t found = reader_u64(&table), information = reader_u64(&table);
        if (found == place)
            return ELF64_R_SYM(information);
        reader_u64(&table);
    }
    return 0;
}

const char *relocations_import_at(const struct binary *binary, uint64_t address)
{
    uint64_t link_base = binary_link_base(binary), place = address + link_base;
    uint64_t number = find_symbol_number(dynamic_table(binary, DT_JMPREL, DT_PLTRELSZ), place)
                          ?: find_symbol_number(dynamic_table(binary, DT_RELA, DT_RELASZ), place);
    struct reader symbol = binary_bytes_at(binary, dynamic_value(binary, DT_SYMTAB) - link_base +
                                                       number * sizeof(Elf64_Sym));
    struct reader name =
        reader_from(dynamic_table(binary, DT_STRTAB, DT_STRSZ), reader_u32(&symbol));
    return number ? reader_string(&name) : NULL;
}
