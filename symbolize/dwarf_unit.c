/* Units, their split halves and their address ranges, in DWARF 2 to 5. */
#include "symbolize/dwarf_unit.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "base/paths.h"
#include "base/search.h"
#include "symbolize/debug_search.h"

void dwarf_sections_init(struct dwarf_sections *sections, Dwarf *dwarf)
{
    Elf *elf = dwarf_getelf(dwarf);
    *sections = (struct dwarf_sections){
        .info = elf_find_section(elf, ".debug_info").data,
        .addr = elf_find_section(elf, ".debug_addr").data,
        .ranges = elf_find_section(elf, ".debug_ranges").data,
        .rnglists = elf_find_section(elf, ".debug_rnglists").data,
        .line = elf_find_section(elf, ".debug_line").data,
        .line_str = elf_find_section(elf, ".debug_line_str").data,
        .str = elf_find_section(elf, ".debug_str").data,
    };
}

uint64_t dwarf_read_form(struct reader *reader, unsigned form, uint8_t offset_size)
{
    switch (form) {
    case DW_FORM_data1:
    case DW_FORM_addrx1:
        return reader_u8(reader);
    case DW_FORM_data2:
    case DW_FORM_addrx2:
        return reader_u16(reader);
    case DW_FORM_addrx3:
        return reader_unsigned(reader, 3);
    case DW_FORM_data4:
    case DW_FORM_addrx4:
        return reader_u32(reader);
    case DW_FORM_data8:
    case DW_FORM_addr:
        return reader_u64(reader);
    case DW_FORM_sec_offset:
    case DW_FORM_strp:
    case DW_FORM_line_strp:
        return reader_unsigned(reader, offset_size);
    case DW_FORM_udata:
    case DW_FORM_addrx:
    case DW_FORM_rnglistx:
    case DW_FORM_GNU_addr_index:
        return reader_uleb(reader);
    default:
        reader_fail(reader);
        return 0;
    }
}

const char *dwarf_own_string(Dwarf_Die *die, unsigned name)
{
    return dwarf_formstring(dwarf_attr(die, name, &(Dwarf_Attribute){0}));
}

uint64_t dwarf_own_number(Dwarf_Die *die, unsigned name)
{
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr(die, name, &(Dwarf_Attribute){0}), &value) ? 0 : value;
}

static bool is_address_index(unsigned form)
{
    return form == DW_FORM_addrx || form == DW_FORM_GNU_addr_index ||
           (form >= DW_FORM_addrx1 && form <= DW_FORM_addrx4);
}

static uint64_t indexed_address(const struct dwarf_unit *unit, uint64_t index)
{
    struct reader slot = reader_from(unit->addresses, index * sizeof(uint64_t));
    return reader_u64(&slot);
}

/* The value as it is stored, except that an index into .debug_addr is looked up. */
static uint64_t attribute_value(const struct dwarf_unit *unit, Dwarf_Attribute *attribute)
{
    if (!attribute)
        return 0;
    Dwarf_Word value = 0;
    if (attribute->form == DW_FORM_implicit_const)
        return dwarf_formudata(attribute, &value) ? 0 : value;
    if (attribute->valp >= unit->entries_end)
        return 0;
    struct reader bytes = reader_make(attribute->valp, unit->entries_end - attribute->valp);
    value = dwarf_read_form(&bytes, attribute->form, unit->offset_size);
    return is_address_index(attribute->form) ? indexed_address(unit, value) : value;
}

static uint64_t unit_value(struct dwarf_unit *unit, unsigned name)
{
    return attribute_value(unit, dwarf_attr(&unit->die, name, &(Dwarf_Attribute){0}));
}

static int read_header(struct dwarf_unit *unit, Dwarf *dwarf, Dwarf_CU **cursor, uint8_t *type)
{
    *unit = (struct dwarf_unit){0};
    int result = dwarf_get_units(dwarf, *cursor, cursor, NULL, NULL, NULL, NULL);
    if (result)
        return result;
    return dwarf_cu_info(*cursor, &unit->version, type, &unit->die, NULL, &unit->id, NULL,
                         &unit->offset_size);
}

/* Also false for the type units of DWARF 4, which lie in a section of their own. */
static bool holds_entry(struct reader section, const Dwarf_Die *die)
{
    return (const uint8_t *)die->addr >= section.at && (const uint8_t *)die->addr < section.end;
}

int dwarf_unit_next(struct dwarf_unit *unit, Dwarf *dwarf, const struct dwarf_sections *sections,
                    Dwarf_CU **cursor)
{
    uint8_t type;
    do {
        int result = read_header(unit, dwarf, cursor, &type);
        if (result)
            return result;
    } while (type == DW_UT_type);
    if (!holds_entry(sections->info, &unit->die))
        return -1;
    unit->entries_end = sections->info.end;
    uint64_t first = unit_value(unit, DW_AT_addr_base) ?: unit_value(unit, DW_AT_GNU_addr_base);
    unit->addresses = reader_from(sections->addr, first);
    unit->base_address = unit_value(unit, DW_AT_low_pc);
    unit->range_lists = unit->version >= 5 ? sections->rnglists : sections->ranges;
    unit->range_offsets = reader_from(sections->rnglists, unit_value(unit, DW_AT_rnglists_base));
    return 0;
}

const char *dwarf_unit_split_name(struct dwarf_unit *unit)
{
    return dwarf_own_string(&unit->die, DW_AT_dwo_name)
               ?: dwarf_own_string(&unit->die, DW_AT_GNU_dwo_name);
}

static bool find_split_unit(struct dwarf_unit *split, Dwarf *dwarf, uint64_t id)
{
    uint8_t type;
    for (Dwarf_CU *cursor = NULL; read_header(split, dwarf, &cursor, &type) == 0;)
        if (type == DW_UT_split_compile && split->id == id)
            return true;
    return false;
}

/* A link to yet another file would make libdw go and open that. */
static bool is_split_file(struct elf_file *file, const void *id)
{
    return elf_file_load_dwarf(file) && !elf_has_section(file->elf, ".debug_cu_index") &&
           dwelf_dwarf_gnu_debugaltlink(file->dwarf, &(const char *){0}, &(const void *){0}) == 0 &&
           find_split_unit(&(struct dwarf_unit){0}, file->dwarf, *(const uint64_t *)id);
}

static bool find_split_file(struct elf_file *file, struct dwarf_unit *skeleton,
                            const struct binary_options *options)
{
    const char *name = dwarf_unit_split_name(skeleton);
    SCOPED_MEMORY char *folder = path_join(options->path, "..");
    char **paths = NULL;
    arrput(paths, path_join(dwarf_own_string(&skeleton->die, DW_AT_comp_dir) ?: "", name));
    arrput(paths, path_join(folder, name));
    arrput(paths, path_join(folder, basename(name)));
    bool found = debug_search(file, options, paths, is_split_file, &skeleton->id);
    strings_free(paths);
    return found;
}

bool dwarf_unit_open_split(struct dwarf_unit *split, struct elf_file *file,
                           struct dwarf_unit *skeleton, const struct binary *binary)
{
    if (!find_split_file(file, skeleton, binary_options(binary)))
        return false;
    find_split_unit(split, file->dwarf, skeleton->id);
    struct reader entries = elf_find_section(file->elf, ".debug_info.dwo").data;
    split->entries_end = entries.end;
    split->addresses = skeleton->addresses;
    split->base_address = skeleton->base_address;
    if (split->version >= 5) {
        split->range_lists = elf_find_section(file->elf, ".debug_rnglists.dwo").data;
        size_t header_size = split->offset_size == 4 ? 12 : 20;
        split->range_offsets = reader_from(split->range_lists, header_size);
    } else {
        split->range_lists =
            reader_from(skeleton->range_lists, unit_value(skeleton, DW_AT_GNU_ranges_base));
    }
    return holds_entry(entries, &split->die);
}

static bool read_old_list(struct reader list, uint64_t base, struct allowance *allowance,
                          struct dwarf_range **ranges)
{
    while (allowance_spend(allowance, sizeof(**ranges))) {
        uint64_t start = reader_u64(&list), end = reader_u64(&list);
        if (!start && !end)
            return !list.failed;
        if (start == UINT64_MAX)
            base = end;
        else
            arrput(*ranges, ((struct dwarf_range){base + start, base + end}));
    }
    return false;
}

static uint64_t read_list_address(const struct dwarf_unit *unit, struct reader *list, uint8_t kind)
{
    return kind < DW_RLE_offset_pair ? indexed_address(unit, reader_uleb(list)) : reader_u64(list);
}

static bool read_list(const struct dwarf_unit *unit, struct reader list,
                      struct allowance *allowance, struct dwarf_range **ranges)
{
    uint64_t base = unit->base_address;
    while (allowance_spend(allowance, sizeof(**ranges))) {
        uint8_t kind = reader_u8(&list);
        if (kind == DW_RLE_end_of_list || kind > DW_RLE_start_length)
            return kind == DW_RLE_end_of_list && !list.failed;
        if (kind == DW_RLE_base_addressx || kind == DW_RLE_base_address) {
            base = read_list_address(unit, &list, kind);
            continue;
        }
        struct dwarf_range range;
        if (kind == DW_RLE_offset_pair) {
            range.start = base + reader_uleb(&list);
            range.end = base + reader_uleb(&list);
        } else {
            bool has_length = kind == DW_RLE_startx_length || kind == DW_RLE_start_length;
            range.start = read_list_address(unit, &list, kind);
            range.end = has_length ? range.start + reader_uleb(&list)
                                   : read_list_address(unit, &list, kind);
        }
        arrput(*ranges, range);
    }
    return false;
}

bool dwarf_unit_ranges(const struct dwarf_unit *unit, Dwarf_Die *die, struct allowance *allowance,
                       struct dwarf_range **ranges)
{
    array_clear(*ranges);
    Dwarf_Attribute attribute;
    if (dwarf_attr(die, DW_AT_high_pc, &attribute)) {
        uint64_t start =
            attribute_value(unit, dwarf_attr(die, DW_AT_low_pc, &(Dwarf_Attribute){0}));
        bool is_size = attribute.form != DW_FORM_addr && !is_address_index(attribute.form);
        uint64_t end = attribute_value(unit, &attribute) + (is_size ? start : 0);
        arrput(*ranges, ((struct dwarf_range){start, end}));
        return true;
    }
    if (!dwarf_attr(die, DW_AT_ranges, &attribute))
        return true;
    uint64_t value = attribute_value(unit, &attribute);
    if (unit->version < 5)
        return read_old_list(reader_from(unit->range_lists, value), unit->base_address, allowance,
                             ranges);
    if (attribute.form != DW_FORM_rnglistx)
        return read_list(unit, reader_from(unit->range_lists, value), allowance, ranges);
    struct reader slot = reader_from(unit->range_offsets, value * unit->offset_size);
    uint64_t offset = reader_unsigned(&slot, unit->offset_size);
    return !slot.failed &&
           read_list(unit, reader_from(unit->range_offsets, offset), allowance, ranges);
}
