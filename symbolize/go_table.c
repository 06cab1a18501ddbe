/* Reads .gopclntab. */
#include "symbolize/go_table.h"

#include "base/memory.h"
#include "symbolize/relocations.h"

#define MAGIC_1_16 0xfffffffa
#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1

struct table {
    size_t field_size; /* of an entry address, and of an offset in the index */
    uint64_t count, text_start;
    const uint8_t *text_start_field; /* NULL where functions have whole addresses */
    struct reader names, units, files, values, functions;
    struct allowance *allowance;
};

/* What a table of values by address holds at its start, and how many bytes of code it covers. */
struct value_run {
    uint32_t first;
    uint64_t size;
};

static bool read_header(struct table *table, struct reader whole)
{
    struct reader header = whole;
    uint32_t magic = reader_u32(&header);
    bool is_x86_64 = reader_u32(&header) == 0x08010000; /* 1-byte steps, 8-byte pointers */
    if (!is_x86_64 || (magic != MAGIC_1_16 && magic != MAGIC_1_18 && magic != MAGIC_1_20))
        return false;
    table->field_size = magic == MAGIC_1_16 ? 8 : 4;
    table->count = reader_u64(&header);
    reader_u64(&header); /* the number of files */
    table->text_start_field = magic == MAGIC_1_16 ? NULL : reader_bytes(&header, 8);
    table->names = reader_from(whole, reader_u64(&header));
    table->units = reader_from(whole, reader_u64(&header));
    table->files = reader_from(whole, reader_u64(&header));
    table->values = reader_from(whole, reader_u64(&header));
    table->functions = reader_from(whole, reader_u64(&header));
    return !header.failed && !table->names.failed && table->count &&
           table->count < reader_left(&table->functions) / 8;
}

/* An external linker merges the table of a position-independent program into another section. */
static bool find_table(struct table *table, Elf *elf)
{
    if (read_header(table, elf_find_section(elf, ".gopclntab").data) ||
        read_header(table, elf_find_section(elf, ".data.rel.ro.gopclntab").data))
        return true;
    if (!elf_has_section(elf, ".go.buildinfo"))
        return false;
    for (struct reader rest = elf_find_section(elf, ".data.rel.ro").data; !rest.failed;
         reader_bytes(&rest, 8))
        if (read_header(table, rest))
            return true;
    return false;
}

/* Functions count from there. Without it they would seem to start in the middle of others. */
static bool find_text_start(struct table *table, const struct binary *binary)
{
    Elf *elf = binary_elf(binary);
    uint64_t field, link_base = binary_link_base(binary);
    table->text_start = 0;
    if (!table->text_start_field)
        return true;
    if (!binary_address_of_offset(binary, table->text_start_field - elf_content(elf).at, &field))
        return false;
    SCOPED_ARRAY struct relocation *relocations = relocations_read(binary);
    uint64_t start = relocations_pointer_at(relocations, binary, field);
    if (start)
        table->text_start = start + link_base;
    else if (!elf_has_section(elf, ".eh_frame")) /* Go's own linker puts nothing before it */
        table->text_start = elf_find_section(elf, ".text").link_address;
    return table->text_start;
}

static struct value_run read_run(const struct table *table, uint32_t offset)
{
    struct reader values = reader_from(table->values, offset ? offset : UINT64_MAX);
    size_t left = reader_left(&values);
    uint64_t zigzag = reader_uleb(&values);
    struct value_run run = {.first = (zigzag & 1 ? ~(zigzag >> 1) : zigzag >> 1) - 1};
    do
        run.size += reader_uleb(&values);
    while (reader_uleb(&values));
    allowance_spend(table->allowance, left - reader_left(&values));
    return run;
}

static const char *string_at(const struct table *table, struct reader strings, uint32_t offset)
{
    reader_bytes(&strings, offset);
    return allowance_spend_text(table->allowance, reader_string(&strings));
}

static struct go_function read_function(const struct table *table, struct reader record)
{
    struct go_function function = {0};
    function.address = table->text_start + reader_unsigned(&record, table->field_size);
    function.name = string_at(table, table->names, reader_u32(&record));
    reader_u32(&record); /* the size of the arguments */
    function.recover_at = reader_u32(&record);
    function.size = read_run(table, reader_u32(&record)).size;
    uint32_t file = read_run(table, reader_u32(&record)).first;
    function.line = read_run(table, reader_u32(&record)).first;
    reader_u32(&record); /* the number of further tables */
    struct reader unit = reader_from(table->units, ((uint64_t)reader_u32(&record) + file) * 4);
    uint32_t path = reader_u32(&unit);
    function.file = unit.failed ? "" : string_at(table, table->files, path);
    return function;
}

struct go_function *go_table_read(const struct binary *binary)
{
    struct table table = {.allowance = binary_allowance(binary)};
    if (!find_table(&table, binary_elf(binary)) || !find_text_start(&table, binary))
        return NULL;
    struct go_function *functions = NULL;
    struct reader index = table.functions;
    for (uint64_t i = 0; i < table.count && !table.allowance->excess; i++) {
        reader_bytes(&index, table.field_size);
        uint64_t offset = reader_unsigned(&index, table.field_size);
        struct go_function function = read_function(&table, reader_from(table.functions, offset));
        function.address -= binary_link_base(binary);
        if (*function.name && function.size)
            arrput(functions, function);
    }
    return functions;
}
