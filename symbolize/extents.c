/* Merges what symbols and exception tables say of where functions lie. */
#include "symbolize/extents.h"

#include "base/search.h"
#include "symbolize/demangle.h"
#include "symbolize/go_table.h"

const struct extent *extent_find(const struct extent *sorted, uint64_t address)
{
    size_t index = array_lower_bound(sorted, end, address + 1);
    return index < arrlenu(sorted) && sorted[index].start <= address ? &sorted[index] : NULL;
}

static int compare_extents(const void *first, const void *second)
{
    const struct extent *left = first, *right = second;
    return ORDER(left->start, right->start) ?: ORDER(left->end, right->end);
}

/* A function that starts inside another, as a second entry does, takes over the rest of it. */
static void separate(struct extent **extents)
{
    array_sort(*extents, compare_extents);
    size_t count = 0;
    array_each(next, *extents) {
        struct extent current = *next, *last = count ? &(*extents)[count - 1] : NULL;
        if (last && last->end > current.end)
            current.end = last->end;
        if (last && last->start == current.start) {
            *last = last->name ? *last : current;
            last->end = current.end;
            continue;
        }
        if (last && last->end > current.start)
            last->end = current.start;
        (*extents)[count++] = current;
    }
    arrsetlen(*extents, count);
}

static void add_region(struct extents *extents, const struct binary *binary, uint64_t link_address,
                       uint64_t size)
{
    uint64_t start = link_address - binary_link_base(binary);
    struct reader bytes = binary_bytes_at(binary, start);
    if (!size || size > reader_left(&bytes))
        return;
    if (start >= EXTENT_LIMIT || size >= EXTENT_LIMIT - start)
        allowance_refuse(binary_allowance(binary), "it has code more than 2 GiB from its base");
    else if (allowance_spend(binary_allowance(binary), size))
        arrput(extents->regions, ((struct extent){.start = start, .end = start + size}));
}

/* Executable sections but the linker's stubs or, without section headers, executable segments. */
static void find_regions(struct extents *extents, const struct binary *binary)
{
    Elf *elf = binary_elf(binary);
    size_t names = 0;
    elf_getshdrstrndx(elf, &names);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && (header.sh_flags & SHF_EXECINSTR) &&
            !strstr(elf_strptr(elf, names, header.sh_name) ?: "", ".plt"))
            add_region(extents, binary, header.sh_addr, header.sh_size);
    GElf_Phdr segment;
    for (int i = 0; !elf_nextscn(elf, NULL) && gelf_getphdr(elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD && (segment.p_flags & PF_X))
            add_region(extents, binary, segment.p_vaddr, segment.p_filesz);
    separate(&extents->regions);
}

static void add_function(struct extents *extents, uint64_t start, uint64_t size)
{
    const struct extent *region = extent_find(extents->regions, start);
    if (start && size && region && size <= region->end - start)
        arrput(extents->all, ((struct extent){.start = start, .end = start + size}));
}

static void add_resumption(struct extents *extents, uint64_t address)
{
    if (address < EXTENT_LIMIT)
        arrput(extents->resumptions, address);
}

/* Go's linker marks its build id as a function. */
static bool is_data(const char *name)
{
    return strcmp(name, "go.buildid") == 0 || strcmp(name, "go:buildid") == 0;
}

static void name_extents(struct extents *extents, struct binary *binary)
{
    array_each(extent, extents->all) {
        const struct symbol *symbol = binary_symbol_at(binary, extent->start);
        if (symbol && symbol->address == extent->start) {
            extent->name = symbol->name;
            extent->is_fragment = demangle_is_fragment(symbol->name);
        }
    }
}

void extents_init(struct extents *extents, struct binary *binary)
{
    *extents = (struct extents){0};
    find_regions(extents, binary);
    const struct symbol *symbols = binary_symbols(binary);
    array_each(symbol, symbols)
        if (!is_data(symbol->name))
            add_function(extents, symbol->address, symbol->size);

    SCOPED(exceptions_deinit) struct exceptions exceptions;
    exceptions_init(&exceptions, binary);
    array_each(frame, exceptions.frames)
        if (!frame->is_signal_return) /* its entry starts a byte before the code */
            add_function(extents, frame->address, frame->size);
    array_each(pad, exceptions.landing_pads)
        add_resumption(extents, *pad);
    extents->guarded = take(exceptions.guarded, NULL);

    SCOPED_ARRAY struct go_function *functions = go_table_read(binary);
    array_each(function, functions)
        if (function->recover_at)
            add_resumption(extents, function->address + function->recover_at);
    separate(&extents->all);
    name_extents(extents, binary);
}

void extents_add(struct extents *extents, const struct extent *more)
{
    array_each(extent, more)
        add_function(extents, extent->start, extent->end - extent->start);
    separate(&extents->all);
}

void extents_deinit(struct extents *extents)
{
    arrfree(extents->all);
    arrfree(extents->regions);
    arrfree(extents->resumptions);
    arrfree(extents->guarded);
}
