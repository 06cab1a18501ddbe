/* Reads .eh_frame, and the call-site tables (LSDA) that its entries point to. */
#include "symbolize/exceptions.h"

#include <dwarf.h>
#include <gelf.h>

#include "base/memory.h"

/* Loaded bytes together with their address, which relative pointers need. */
struct cursor {
    struct reader bytes;
    const uint8_t *origin;
    uint64_t origin_address, link_base;
};

/* What a CIE says of the entries that refer to it. */
struct conventions {
    uint8_t address_encoding, table_encoding;
    bool has_extras, is_signal_return;
};

static struct cursor cursor_at(const struct binary *binary, uint64_t address)
{
    struct reader bytes = binary_bytes_at(binary, address);
    return (struct cursor){bytes, bytes.at, address, binary_link_base(binary)};
}

static uint64_t read_number(struct reader *bytes, uint8_t encoding)
{
    static const uint8_t sizes[8] = {
        [DW_EH_PE_absptr] = 8, [DW_EH_PE_udata2] = 2, [DW_EH_PE_udata4] = 4, [DW_EH_PE_udata8] = 8};
    uint8_t size = sizes[encoding % COUNT_OF(sizes)];
    if (!size)
        return reader_leb128(bytes, encoding & DW_EH_PE_signed);
    return encoding & DW_EH_PE_signed ? (uint64_t)reader_signed(bytes, size)
                                      : reader_unsigned(bytes, size);
}

/* 0 stands for no pointer. */
static uint64_t read_pointer(struct cursor *cursor, uint8_t encoding)
{
    uint64_t here = cursor->origin_address + (cursor->bytes.at - cursor->origin);
    uint64_t value = encoding == DW_EH_PE_omit ? 0 : read_number(&cursor->bytes, encoding);
    if (!value)
        return 0;
    return (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value - cursor->link_base;
}

static void read_landing_pads(struct exceptions *exceptions, const struct binary *binary,
                              struct cursor table, const struct exception_frame *frame)
{
    uint64_t base = read_pointer(&table, reader_u8(&table.bytes)) ?: frame->address;
    if (reader_u8(&table.bytes) != DW_EH_PE_omit)
        reader_uleb(&table.bytes); /* the way to the types */
    uint8_t encoding = reader_u8(&table.bytes);
    struct reader sites = reader_slice(&table.bytes, reader_uleb(&table.bytes));
    size_t cost = sizeof(*exceptions->landing_pads) + sizeof(*exceptions->guarded);
    for (uint64_t end = 0;
         reader_left(&sites) && allowance_spend(binary_allowance(binary), cost);) {
        uint64_t start = read_number(&sites, encoding), size = read_number(&sites, encoding);
        uint64_t pad = read_number(&sites, encoding);
        reader_uleb(&sites); /* the action */
        /* Sites ascend within the function, which also bounds the work on a corrupt table. */
        if (sites.failed || start < end || start > frame->size || size > frame->size)
            return;
        end = start + (size ?: 1);
        if (!pad)
            continue;
        arrput(exceptions->landing_pads, base + pad);
        arrput(exceptions->guarded,
               ((struct exception_frame){frame->address + start, size, false}));
    }
}

static bool read_conventions(struct conventions *conventions, struct reader entry)
{
    *conventions = (struct conventions){.table_encoding = DW_EH_PE_omit};
    entry = reader_slice(&entry, reader_u32(&entry) % 256); /* real ones are far shorter */
    bool is_common = reader_u32(&entry) == 0;
    uint8_t version = reader_u8(&entry);
    const char *letters = reader_string(&entry);
    reader_uleb(&entry); /* the two alignment factors and the return register */
    reader_sleb(&entry);
    version == 1 ? reader_u8(&entry) : reader_uleb(&entry);
    for (; *letters; letters++) {
        if (*letters == 'z') {
            conventions->has_extras = true;
            reader_uleb(&entry);
        } else if (*letters == 'R') {
            conventions->address_encoding = reader_u8(&entry);
        } else if (*letters == 'L') {
            conventions->table_encoding = reader_u8(&entry);
        } else if (*letters == 'P') {
            read_number(&entry, reader_u8(&entry));
        } else if (*letters == 'S') {
            conventions->is_signal_return = true;
        }
    }
    return is_common && !entry.failed;
}

static void read_frame(struct exceptions *exceptions, const struct binary *binary,
                       struct cursor entry, const struct conventions *conventions)
{
    struct exception_frame frame = {.is_signal_return = conventions->is_signal_return};
    frame.address = read_pointer(&entry, conventions->address_encoding);
    frame.size = read_number(&entry.bytes, conventions->address_encoding);
    if (entry.bytes.failed || !frame.address)
        return;
    arrput(exceptions->frames, frame);
    if (!conventions->has_extras || !reader_uleb(&entry.bytes))
        return;
    uint64_t table = read_pointer(&entry, conventions->table_encoding);
    if (table)
        read_landing_pads(exceptions, binary, cursor_at(binary, table), &frame);
}

/* A file without section headers still has the segment through which the unwinder finds it. */
static struct cursor find_frames(const struct binary *binary)
{
    uint64_t link_base = binary_link_base(binary);
    struct elf_section section = elf_find_section(binary_elf(binary), ".eh_frame");
    GElf_Phdr segment;
    if (!section.data.failed || !elf_find_segment(binary_elf(binary), PT_GNU_EH_FRAME, &segment))
        return (struct cursor){section.data, section.data.at, section.link_address - link_base,
                               link_base};
    struct cursor header = cursor_at(binary, segment.p_vaddr - link_base);
    uint8_t encoding = reader_u32(&header.bytes) >> 8;
    return cursor_at(binary, read_pointer(&header, encoding) ?: UINT64_MAX);
}

void exceptions_init(struct exceptions *exceptions, const struct binary *binary)
{
    *exceptions = (struct exceptions){0};
    const struct cursor all = find_frames(binary);
    struct reader rest = all.bytes;
    for (uint32_t size; (size = reader_u32(&rest));) {
        uint64_t offset = rest.at - all.origin;
        struct cursor entry = all;
        entry.bytes = reader_slice(&rest, size);
        uint32_t way_back = reader_u32(&entry.bytes);
        struct conventions conventions;
        if (way_back && read_conventions(&conventions, reader_from(all.bytes, offset - way_back)))
            read_frame(exceptions, binary, entry, &conventions);
    }
}

void exceptions_deinit(struct exceptions *exceptions)
{
    arrfree(exceptions->frames);
    arrfree(exceptions->landing_pads);
    arrfree(exceptions->guarded);
}
