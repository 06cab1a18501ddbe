/* Line tables of DWARF 2 to 5: their headers, their programs and the merging of their rows. */
#include "symbolize/line_tables.h"

#include <dwarf.h>
#include <limits.h>

#include "base/paths.h"
#include "base/search.h"

#define CHECKSUM_SIZE 16

struct line_table {
    uint32_t *files; /* the map's index for each of the table's numbers */
    struct reader program, operand_counts;
    int8_t line_base;
    uint8_t line_range, opcode_base;
    bool starts_as_statement, is_valid, has_run;
};

struct line_table_slot {
    const uint8_t *key;
    struct line_table value;
};

struct line_path_slot {
    char *key;
    uint32_t value;
};

struct line_sequence {
    uint32_t start, end;
    size_t first_row, row_count;
    uint32_t misfit; /* lines from the definition of the function at its start */
};

struct header {
    struct reader bytes;
    uint8_t offset_size;
    const struct dwarf_sections *sections;
    char **folders;
    struct allowance *allowance;
};

struct header_entry {
    const char *path;
    uint64_t folder;
    const uint8_t *checksum;
};

struct machine {
    uint64_t address, file, line;
    bool is_statement;
    bool is_dropped;  /* the linker dropped this sequence's code */
    size_t first_row; /* of this sequence */
};

uint32_t line_tables_add_path(struct line_tables *tables, const char *path)
{
    ptrdiff_t slot = shgeti(tables->paths, path);
    if (slot >= 0)
        return tables->paths[slot].value;
    uint32_t index = arrlenu(tables->map->files);
    arrput(tables->map->files, (struct layout_file){.path = string_copy(path)});
    shput(tables->paths, tables->map->files[index].path, index);
    return index;
}

static void add_file(struct line_tables *tables, struct line_table *table,
                     const struct header *header, struct header_entry entry)
{
    const char *folder =
        entry.folder < arrlenu(header->folders) ? header->folders[entry.folder] : "";
    SCOPED_MEMORY char *path = path_join(folder, entry.path);
    uint32_t index = line_tables_add_path(tables, allowance_spend_text(header->allowance, path));
    arrput(table->files, index);
    if (entry.checksum) {
        tables->map->files[index].has_checksum = true;
        memcpy(tables->map->files[index].checksum, entry.checksum, CHECKSUM_SIZE);
    }
}

/* The first folder is the compilation's own, and the others count from it. */
static void add_folder(struct header *header, const char *path)
{
    char *joined = path_join(header->folders ? header->folders[0] : "", path);
    allowance_spend_text(header->allowance, joined);
    arrput(header->folders, joined);
}

static const char *read_path(struct header *header, uint64_t form)
{
    struct reader strings =
        form == DW_FORM_strp ? header->sections->str : header->sections->line_str;
    struct reader *text = form == DW_FORM_string ? &header->bytes : &strings;
    if (form != DW_FORM_string)
        reader_bytes(text, dwarf_read_form(&header->bytes, form, header->offset_size));
    const char *path = reader_string(text);
    if (strlen(path) >= PATH_MAX)
        allowance_refuse(header->allowance, "a path in its line tables is longer than 4,095 bytes");
    if (!text->failed && allowance_spend(header->allowance, sizeof(struct header_entry)))
        return path;
    reader_fail(&header->bytes);
    return "";
}

static struct header_entry read_entry(struct header *header, struct reader formats)
{
    struct header_entry entry = {.path = ""};
    while (reader_left(&formats)) {
        uint64_t content = reader_uleb(&formats), form = reader_uleb(&formats);
        if (content == DW_LNCT_path)
            entry.path = read_path(header, form);
        else if (content == DW_LNCT_directory_index)
            entry.folder = dwarf_read_form(&header->bytes, form, header->offset_size);
        else if (form == DW_FORM_data16)
            entry.checksum = reader_bytes(&header->bytes, CHECKSUM_SIZE);
        else if (form == DW_FORM_string)
            reader_string(&header->bytes);
        else
            dwarf_read_form(&header->bytes, form, header->offset_size);
    }
    return entry;
}

/* An stb_ds array of the entries in a list of DWARF 5. */
static struct header_entry *read_entries(struct header *header)
{
    unsigned format_count = reader_u8(&header->bytes);
    struct reader formats = header->bytes;
    for (unsigned i = 0; i < format_count * 2; i++)
        reader_uleb(&header->bytes);
    formats.end = header->bytes.at;
    struct header_entry *entries = NULL;
    uint64_t count = reader_uleb(&header->bytes);
    for (; count && format_count && !header->bytes.failed; count--)
        arrput(entries, read_entry(header, formats));
    return entries;
}

static void read_files(struct line_tables *tables, struct line_table *table, struct header *header)
{
    SCOPED_ARRAY struct header_entry *folders = read_entries(header);
    SCOPED_ARRAY struct header_entry *files = read_entries(header);
    array_each(folder, folders)
        if (!header->allowance->excess)
            add_folder(header, folder->path);
    array_each(file, files)
        if (!header->allowance->excess)
            add_file(tables, table, header, *file);
}

static void read_old_files(struct line_tables *tables, struct line_table *table,
                           struct header *header, const char *compilation_folder)
{
    add_folder(header, compilation_folder);
    for (const char *path; *(path = read_path(header, DW_FORM_string));)
        add_folder(header, path);
    arrput(table->files, LAYOUT_NONE); /* they count from 1 */
    for (const char *path; *(path = read_path(header, DW_FORM_string));) {
        add_file(tables, table, header,
                 (struct header_entry){path, reader_uleb(&header->bytes), NULL});
        reader_uleb(&header->bytes); /* the file's time and size */
        reader_uleb(&header->bytes);
    }
}

static struct line_table read_header(struct line_tables *tables, struct header header,
                                     Dwarf_Die *unit)
{
    uint64_t size = reader_u32(&header.bytes);
    header.offset_size = size == UINT32_MAX ? 8 : 4;
    if (size == UINT32_MAX)
        size = reader_u64(&header.bytes);
    struct line_table table = {.program = reader_slice(&header.bytes, size)};
    uint16_t version = reader_u16(&table.program);
    reader_bytes(&table.program, version >= 5 ? 2 : 0); /* the sizes of addresses and segments */
    header.bytes =
        reader_slice(&table.program, reader_unsigned(&table.program, header.offset_size));
    bool counts_bytes = reader_u8(&header.bytes) == 1;
    reader_bytes(&header.bytes, version >= 4); /* operations in an instruction */
    table.starts_as_statement = reader_u8(&header.bytes);
    table.line_base = reader_signed(&header.bytes, 1);
    table.line_range = reader_u8(&header.bytes);
    table.opcode_base = reader_u8(&header.bytes);
    table.operand_counts = reader_slice(&header.bytes, table.opcode_base - 1);
    if (version >= 5)
        read_files(tables, &table, &header);
    else
        read_old_files(tables, &table, &header, dwarf_own_string(unit, DW_AT_comp_dir) ?: "");
    strings_free(header.folders);
    table.is_valid =
        version >= 2 && version <= 5 && counts_bytes && table.line_range && !header.bytes.failed;
    return table;
}

/* Valid until the next call. */
static struct line_table *find_table(struct line_tables *tables, Dwarf_Die *unit)
{
    bool is_shared = dwarf_cu_getdwarf(unit->cu) != tables->dwarf;
    struct header header = {.sections = is_shared ? &tables->shared : &tables->own,
                            .allowance = tables->map->allowance};
    header.bytes = reader_from(header.sections->line, dwarf_own_number(unit, DW_AT_stmt_list));
    const uint8_t *key = header.bytes.at;
    if (hmgeti(tables->tables, key) < 0) {
        struct line_table table = read_header(tables, header, unit);
        hmput(tables->tables, key, table);
    }
    return &hmget(tables->tables, key);
}

static uint32_t file_of(const struct line_table *table, uint64_t number)
{
    return number < arrlenu(table->files) ? table->files[number] : LAYOUT_NONE;
}

uint32_t line_tables_file(struct line_tables *tables, Dwarf_Die *unit, uint64_t number)
{
    return dwarf_hasattr(unit, DW_AT_stmt_list) ? file_of(find_table(tables, unit), number)
                                                : LAYOUT_NONE;
}

/* Linkers move the sequences of code that they drop to 0, or to the end of the address space. */
static bool can_hold_row(const struct line_tables *tables, const struct machine *machine,
                         uint64_t address)
{
    if (arrlenu(tables->rows) == machine->first_row)
        return address && extent_find(tables->extents->regions, address);
    return address < EXTENT_LIMIT && address >= arrlast(tables->rows).address;
}

static void add_row(struct line_tables *tables, const struct line_table *table,
                    struct machine *machine)
{
    uint64_t address = machine->address - tables->link_base;
    machine->is_dropped = machine->is_dropped || !can_hold_row(tables, machine, address);
    if (machine->is_dropped)
        return;
    struct source_row row = {address, file_of(table, machine->file), machine->line,
                             machine->is_statement};
    struct source_row *last =
        arrlenu(tables->rows) > machine->first_row ? &arrlast(tables->rows) : NULL;
    bool shares_address = last && last->address == address;
    if (shares_address && last->file == row.file && last->line == row.line)
        last->is_statement |= row.is_statement;
    else if (shares_address && !last->is_statement)
        *last = row; /* it had no instruction and was no statement */
    else
        arrput(tables->rows, row);
}

/* The end's address belongs to whatever follows, and rows at that address have no code. */
static void end_sequence(struct line_tables *tables, const struct machine *machine)
{
    uint64_t end = machine->address - tables->link_base;
    size_t after =
        machine->is_dropped || end > EXTENT_LIMIT ? machine->first_row : arrlenu(tables->rows);
    while (after > machine->first_row && tables->rows[after - 1].address >= end)
        after--;
    array_truncate(tables->rows, after);
    if (after == machine->first_row)
        return;
    struct line_sequence sequence = {tables->rows[machine->first_row].address, end,
                                     machine->first_row, .row_count = after - machine->first_row};
    arrput(tables->sequences, sequence);
}

static struct machine start_sequence(const struct line_tables *tables,
                                     const struct line_table *table)
{
    return (struct machine){.file = 1,
                            .line = 1,
                            .is_statement = table->starts_as_statement,
                            .first_row = arrlenu(tables->rows)};
}

static void run_extended(struct line_tables *tables, const struct line_table *table,
                         struct machine *machine, struct reader operation)
{
    uint8_t opcode = reader_u8(&operation);
    if (opcode == DW_LNE_set_address) {
        machine->address = reader_unsigned(&operation, reader_left(&operation));
    } else if (opcode == DW_LNE_end_sequence) {
        end_sequence(tables, machine);
        *machine = start_sequence(tables, table);
    }
}

static void run_standard(struct line_tables *tables, const struct line_table *table,
                         struct machine *machine, uint8_t opcode, struct reader *program)
{
    switch (opcode) {
    case DW_LNS_copy:
        add_row(tables, table, machine);
        break;
    case DW_LNS_advance_pc:
        machine->address += reader_uleb(program);
        break;
    case DW_LNS_advance_line:
        machine->line += reader_sleb(program);
        break;
    case DW_LNS_set_file:
        machine->file = reader_uleb(program);
        break;
    case DW_LNS_negate_stmt:
        machine->is_statement = !machine->is_statement;
        break;
    case DW_LNS_const_add_pc:
        machine->address += (UINT8_MAX - table->opcode_base) / table->line_range;
        break;
    case DW_LNS_fixed_advance_pc:
        machine->address += reader_u16(program);
        break;
    default:
        for (unsigned count = table->operand_counts.at[opcode - 1]; count; count--)
            reader_uleb(program);
    }
}

bool line_tables_read(struct line_tables *tables, Dwarf_Die *unit)
{
    if (!dwarf_hasattr(unit, DW_AT_stmt_list))
        return true;
    struct line_table *table = find_table(tables, unit);
    if (!table->is_valid || take(table->has_run, true))
        return table->is_valid;
    struct machine machine = start_sequence(tables, table);
    struct reader program = table->program;
    if (!allowance_spend(tables->map->allowance, reader_left(&program) * sizeof(*tables->rows)))
        return false;
    while (reader_left(&program)) {
        uint8_t opcode = reader_u8(&program);
        if (opcode >= table->opcode_base) {
            uint8_t step = opcode - table->opcode_base;
            machine.address += step / table->line_range;
            machine.line += table->line_base + step % table->line_range;
            add_row(tables, table, &machine);
        } else if (opcode) {
            run_standard(tables, table, &machine, opcode, &program);
        } else {
            run_extended(tables, table, &machine, reader_slice(&program, reader_uleb(&program)));
        }
    }
    return !program.failed && arrlenu(tables->rows) == machine.first_row;
}

static int compare_sequences(const void *first, const void *second)
{
    const struct line_sequence *left = first, *right = second;
    return ORDER(left->start, right->start) ?: ORDER(left->misfit, right->misfit) ?: ORDER(left->first_row, right->first_row);
}

static void measure_misfits(struct line_tables *tables)
{
    array_each(sequence, tables->sequences) {
        struct source_place definition = hmget(tables->openings, sequence->start);
        const struct source_row *row = &tables->rows[sequence->first_row];
        sequence->misfit = row->file == definition.file ? row->line - definition.line : UINT32_MAX;
    }
}

void line_tables_finish(struct line_tables *tables)
{
    struct source_row **rows = &tables->map->rows;
    arrsetcap(*rows, arrlenu(tables->rows) + arrlenu(tables->sequences) + 1);
    measure_misfits(tables);
    array_sort(tables->sequences, compare_sequences);
    uint32_t end = 0;
    array_each(sequence, tables->sequences) {
        if (sequence->start < end)
            continue;
        if (sequence->start == end)
            (void)arrpop(*rows);
        memcpy(arraddnptr(*rows, sequence->row_count), tables->rows + sequence->first_row,
               sequence->row_count * sizeof(**rows));
        end = sequence->end;
        arrput(*rows, ((struct source_row){.address = end, .file = LAYOUT_NONE}));
    }
    arrput(*rows, ((struct source_row){.address = UINT32_MAX, .file = LAYOUT_NONE}));
    arrfree(tables->rows);
}

void line_tables_init(struct line_tables *tables, struct source_map *map, struct binary *binary,
                      const struct extents *extents)
{
    *tables = (struct line_tables){.map = map,
                                   .extents = extents,
                                   .link_base = binary_link_base(binary),
                                   .dwarf = binary_dwarf(binary)};
    dwarf_sections_init(&tables->own, tables->dwarf);
    dwarf_sections_init(&tables->shared, dwarf_getalt(tables->dwarf));
}

void line_tables_deinit(struct line_tables *tables)
{
    for (size_t i = 0; i < hmlenu(tables->tables); i++)
        arrfree(tables->tables[i].value.files);
    hmfree(tables->tables);
    hmfree(tables->openings);
    shfree(tables->paths);
    arrfree(tables->sequences);
    arrfree(tables->rows);
}
