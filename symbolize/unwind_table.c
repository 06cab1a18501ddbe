/* Finds each function's entry in .eh_frame and .debug_frame, and joins their rows in one table. */
#include "symbolize/unwind_table.h"

#include <dwarf.h>

#include "base/search.h"
#include "symbolize/cfi.h"
#include "symbolize/go_table.h"

enum {
    FORMAT_MASK = 0x0f,
    /* Real ones take a few bytes. They run again for each function, so their length is bounded. */
    COMMON_ENTRY_LIMIT = 256,
};

/* The rows of one function. */
struct span {
    uint32_t start, size;
    size_t first_row, row_count;
};

struct builder {
    struct binary *binary;
    struct unwind_row *rows;
    struct span *spans;
    uint64_t covered; /* bytes of code */
    bool is_go;
};

struct section {
    struct elf_section content;
    bool is_eh_frame;
    Dwarf_Off common_offset; /* of the CIE that the fields below describe */
    Dwarf_CFI_Entry common;
    uint8_t encoding;
};

static uint64_t read_encoded(struct reader *reader, uint8_t encoding)
{
    uint8_t format = encoding & FORMAT_MASK & ~DW_EH_PE_signed;
    if (format == DW_EH_PE_uleb128)
        return reader_leb128(reader, encoding & DW_EH_PE_signed);
    size_t size = format == DW_EH_PE_absptr ? sizeof(uint64_t) : 1u << (format - 1);
    return encoding & DW_EH_PE_signed ? (uint64_t)reader_signed(reader, size)
                                      : reader_unsigned(reader, size);
}

static uint64_t read_address(const struct elf_section *section, struct reader *reader,
                             uint8_t encoding)
{
    uint64_t here = section->link_address + (reader->at - section->data.at);
    uint8_t application = encoding & ~FORMAT_MASK;
    if (application != DW_EH_PE_absptr && application != DW_EH_PE_pcrel)
        reader_fail(reader);
    return read_encoded(reader, encoding) + (application == DW_EH_PE_pcrel ? here : 0);
}

static int read_entry(const struct section *section, Dwarf_Off offset, Dwarf_Off *next,
                      Dwarf_CFI_Entry *entry)
{
    static const unsigned char identity[EI_NIDENT] = {
        [EI_CLASS] = ELFCLASS64, [EI_DATA] = ELFDATA2LSB};
    Elf_Data data = {.d_buf = (void *)section->content.data.at,
                     .d_size = reader_left(&section->content.data)};
    if (offset >= data.d_size)
        return 1;
    return dwarf_next_cfi(identity, &data, section->is_eh_frame, offset, next, entry);
}

static uint8_t address_encoding(const Dwarf_CIE *common)
{
    struct reader data = reader_make(common->augmentation_data, common->augmentation_data_size);
    for (const char *letter = common->augmentation; *letter; letter++) {
        if (*letter == 'R')
            return reader_u8(&data);
        if (*letter == 'L')
            reader_u8(&data);
        if (*letter == 'P')
            read_encoded(&data, reader_u8(&data));
    }
    return DW_EH_PE_absptr;
}

static bool select_common(struct section *section, Dwarf_Off offset)
{
    if (offset == section->common_offset)
        return section->common_offset != (Dwarf_Off)-1;
    section->common_offset = -1;
    Dwarf_Off next;
    if (read_entry(section, offset, &next, &section->common) ||
        !dwarf_cfi_cie_p(&section->common) || next - offset > COMMON_ENTRY_LIMIT ||
        section->common.cie.initial_instructions > section->common.cie.initial_instructions_end)
        return false;
    section->common_offset = offset;
    section->encoding = address_encoding(&section->common.cie);
    return true;
}

/* Go's runtime switches stacks in ways that only the frame pointers follow. */
static void convert_to_go(struct builder *builder, size_t first_row)
{
    for (struct unwind_row *row = builder->rows + first_row; row <= &arrlast(builder->rows); row++)
        *row = (struct unwind_row){.start = row->start, .rule = UNWIND_GO, .offset = row->offset};
}

static bool begin_span(const struct builder *builder, struct span *span, uint64_t address,
                       uint64_t size)
{
    uint64_t start;
    if (!size || size > UINT32_MAX || !binary_offset_of_address(builder->binary, address, &start) ||
        start > UINT32_MAX - size)
        return false;
    *span = (struct span){.start = start, .size = size, .first_row = arrlenu(builder->rows)};
    return true;
}

static void end_span(struct builder *builder, struct span span)
{
    span.row_count = arrlenu(builder->rows) - span.first_row;
    arrput(builder->spans, span);
    builder->covered += span.size;
}

/* Go's stacks begin in these functions, where the frame pointer may be that of another stack. */
static void add_go_roots(struct builder *builder)
{
    static const char *const roots[] = {"runtime.goexit", "runtime.mstart", "runtime.rt0_go",
                                        "runtime.mcall", "runtime.morestack"};
    SCOPED_ARRAY struct go_function *functions = go_table_read(builder->binary);
    builder->is_go = functions;
    array_each(function, functions) {
        struct span span;
        for (size_t index = 0; index < COUNT_OF(roots); index++) {
            if (strcmp(function->name, roots[index]) != 0 ||
                !begin_span(builder, &span, function->address, function->size))
                continue;
            arrput(builder->rows, ((struct unwind_row){span.start, .rule = UNWIND_OUTERMOST}));
            end_span(builder, span);
        }
    }
}

static void add_function(struct builder *builder, struct section *section, const Dwarf_FDE *entry)
{
    if (!select_common(section, entry->CIE_pointer) || entry->end < entry->start)
        return;
    struct reader body = reader_make(entry->start, entry->end - entry->start);
    uint64_t address = read_address(&section->content, &body, section->encoding);
    uint64_t size = read_encoded(&body, section->encoding);
    if (section->common.cie.augmentation[0] == 'z')
        reader_bytes(&body, reader_uleb(&body));
    struct span span;
    /* The linker leaves the entries of discarded functions at address 0. */
    if (body.failed || !address ||
        !begin_span(builder, &span, address - binary_link_base(builder->binary), size))
        return;
    cfi_run(&(struct cfi_function){&section->common.cie, body, span.start, span.size},
            &builder->rows);
    if (builder->is_go && !section->is_eh_frame)
        convert_to_go(builder, span.first_row);
    end_span(builder, span);
}

static void add_section(struct builder *builder, struct elf_section content, bool is_eh_frame)
{
    struct section section = {.content = content, .is_eh_frame = is_eh_frame, .common_offset = -1};
    Dwarf_CFI_Entry entry;
    for (Dwarf_Off offset = 0, next = 0; arrlenu(builder->rows) < UNWIND_ROW_LIMIT; offset = next) {
        int status = read_entry(&section, offset, &next, &entry);
        if (status > 0 || next <= offset)
            break;
        if (status == 0 && !dwarf_cfi_cie_p(&entry))
            add_function(builder, &section, &entry.fde);
    }
}

static int compare_spans(const void *left, const void *right)
{
    const struct span *one = left, *other = right;
    return ORDER(one->start, other->start) ?: ORDER(one->first_row, other->first_row);
}

static void append_row(struct unwind_row **table, struct unwind_row row)
{
    if (arrlenu(*table) && arrlast(*table).start == row.start)
        (void)arrpop(*table);
    struct unwind_row previous = arrlenu(*table) ? arrlast(*table) : row;
    previous.start = row.start;
    if (!arrlenu(*table) || memcmp(&previous, &row, sizeof(row)) != 0)
        arrput(*table, row);
}

static struct unwind_row *join_spans(struct builder *builder)
{
    struct unwind_row *table = NULL;
    struct unwind_row gap = {.rule = builder->is_go ? UNWIND_GO : UNWIND_NO_INFORMATION};
    append_row(&table, gap);
    array_sort(builder->spans, compare_spans);
    array_each(span, builder->spans) {
        if (span->start < gap.start || arrlenu(table) + span->row_count >= UNWIND_ROW_LIMIT)
            continue;
        for (size_t index = 0; index < span->row_count; index++)
            append_row(&table, builder->rows[span->first_row + index]);
        gap.start = span->start + span->size;
        append_row(&table, gap);
    }
    return table;
}

struct unwind_row *unwind_table_build(struct binary *binary)
{
    Elf *elf = binary_elf(binary);
    struct builder builder = {.binary = binary};
    add_go_roots(&builder);
    add_section(&builder, elf_find_section(elf, ".eh_frame"), true);
    add_section(&builder, elf_find_section(elf, ".debug_frame"), false);

    /* A debug file is slow to find and open, and helps only code built without unwind tables. */
    struct reader text = elf_find_section(elf, ".text").data;
    if (builder.covered < reader_left(&text) / 4 * 3 && binary_debug_elf(binary) != elf)
        add_section(&builder, elf_find_section(binary_debug_elf(binary), ".debug_frame"), false);

    struct unwind_row *table = join_spans(&builder);
    arrfree(builder.rows);
    arrfree(builder.spans);
    return table;
}

uint64_t unwind_function_start(const struct binary *binary, uint64_t address)
{
    struct elf_section index = elf_find_section(binary_elf(binary), ".eh_frame_hdr");
    struct reader entries = reader_from(index.data, 1);
    uint8_t pointer_encoding = reader_u8(&entries), count_encoding = reader_u8(&entries);
    if (reader_u8(&entries) != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
        return 0;
    read_encoded(&entries, pointer_encoding);
    uint64_t found = 0, base = index.link_address - binary_link_base(binary);
    for (uint64_t low = 0, high = read_encoded(&entries, count_encoding); low < high;) {
        uint64_t middle = low + (high - low) / 2;
        struct reader entry = reader_from(entries, middle * 2 * sizeof(int32_t));
        uint64_t start = base + reader_signed(&entry, sizeof(int32_t));
        if (entry.failed || start > address) {
            high = middle;
        } else {
            found = start;
            low = middle + 1;
        }
    }
    return found;
}
