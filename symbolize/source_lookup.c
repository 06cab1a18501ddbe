/* Looks addresses up in DWARF. libdw's own search reads a whole unit for each address. */
#include "symbolize/source_lookup.h"

#include <dwarf.h>

#include "base/search.h"
#include "symbolize/dwarf_unit.h"

enum {
    NESTING_LIMIT = 256,
    ORIGIN_LIMIT = 8,
};

/* A range of link addresses, and the unit or function that it belongs to. */
struct range {
    uint64_t start, end;
    Dwarf_Die die;
};

struct source_lookup {
    struct binary *binary;
    struct range *units;
    struct {
        Dwarf_CU *key;
        struct range *value;
    } * functions;
};

static void add_ranges(struct allowance *allowance, struct range **ranges, Dwarf_Die *die)
{
    Dwarf_Addr base, start, end;
    for (ptrdiff_t at = 0; allowance_spend(allowance, sizeof(**ranges)) &&
                           (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
        if (start && start < end) /* discarded code is left at address 0 */
            arrput(*ranges, ((struct range){start, end, *die}));
}

static int compare_ranges(const void *first, const void *second)
{
    const struct range *left = first, *right = second;
    return ORDER(left->start, right->start) ?: ORDER(right->die.addr, left->die.addr);
}

static Dwarf_Die *find_range(struct range *ranges, uint64_t address)
{
    size_t after = array_lower_bound(ranges, start, address + 1);
    return after && address < ranges[after - 1].end ? &ranges[after - 1].die : NULL;
}

struct source_lookup *source_lookup_open(struct binary *binary)
{
    struct source_lookup *lookup = memory_allocate(1, sizeof(*lookup));
    lookup->binary = binary;
    Dwarf *dwarf = binary_dwarf(binary);
    Dwarf_Die die;
    for (Dwarf_CU *unit = NULL;
         dwarf && dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;)
        if (die.addr)
            add_ranges(binary_allowance(binary), &lookup->units, &die);
    array_sort(lookup->units, compare_ranges);
    return lookup;
}

void source_lookup_close(struct source_lookup *lookup)
{
    if (!lookup)
        return;
    for (size_t index = 0; index < hmlenu(lookup->functions); index++)
        arrfree(lookup->functions[index].value);
    hmfree(lookup->functions);
    arrfree(lookup->units);
    free(lookup);
}

static bool may_hold_functions(int tag)
{
    return tag == DW_TAG_subprogram || tag == DW_TAG_lexical_block || tag == DW_TAG_namespace ||
           tag == DW_TAG_module || tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
           tag == DW_TAG_union_type || tag == DW_TAG_enumeration_type;
}

static void collect_functions(struct allowance *allowance, struct range **functions,
                              Dwarf_Die *parent, int depth)
{
    Dwarf_Die die;
    if (depth == NESTING_LIMIT || dwarf_child(parent, &die))
        return;
    do {
        int tag = dwarf_tag(&die);
        if (tag == DW_TAG_subprogram)
            add_ranges(allowance, functions, &die);
        if (may_hold_functions(tag))
            collect_functions(allowance, functions, &die, depth + 1);
    } while (dwarf_siblingof(&die, &die) == 0);
}

static Dwarf_Die *find_function(struct source_lookup *lookup, Dwarf_Die *unit, uint64_t address)
{
    if (hmgeti(lookup->functions, unit->cu) < 0) {
        struct range *functions = NULL;
        collect_functions(binary_allowance(lookup->binary), &functions, unit, 0);
        array_sort(functions, compare_ranges);
        hmput(lookup->functions, unit->cu, functions);
    }
    return find_range(hmget(lookup->functions, unit->cu), address);
}

/* Moves `scope` to the block or inlined call inside it that holds the address. */
static bool enter_scope(Dwarf_Die *scope, uint64_t address)
{
    if (dwarf_child(scope, scope))
        return false;
    do {
        int tag = dwarf_tag(scope);
        if ((tag == DW_TAG_inlined_subroutine || tag == DW_TAG_lexical_block) &&
            dwarf_haspc(scope, address) > 0)
            return true;
    } while (dwarf_siblingof(scope, scope) == 0);
    return false;
}

/* Follows origins by hand: dwarf_attr_integrate() may open a path that the target chose. */
static const char *name_of(Dwarf_Die die)
{
    const char *plain = NULL;
    for (int hops = 0; hops < ORIGIN_LIMIT; hops++) {
        const char *linkage = dwarf_own_string(&die, DW_AT_linkage_name)
                                  ?: dwarf_own_string(&die, DW_AT_MIPS_linkage_name);
        if (linkage)
            return linkage;
        plain = plain ?: dwarf_own_string(&die, DW_AT_name);
        Dwarf_Attribute origin;
        if (!dwarf_formref_die(dwarf_attr(&die, DW_AT_abstract_origin, &origin)
                                   ?: dwarf_attr(&die, DW_AT_specification, &origin),
                               &die))
            break;
    }
    return plain;
}

static void set_call_site(struct source_position *caller, Dwarf_Die *unit, Dwarf_Die *call)
{
    Dwarf_Files *files;
    if (dwarf_getsrcfiles(unit, &files, NULL) == 0)
        caller->file = dwarf_filesrc(files, dwarf_own_number(call, DW_AT_call_file), NULL, NULL);
    caller->line = dwarf_own_number(call, DW_AT_call_line);
}

static void set_line(struct source_position *position, Dwarf_Die *unit, uint64_t address)
{
    Dwarf_Line *row = dwarf_getsrc_die(unit, address);
    int line;
    if (row && dwarf_lineno(row, &line) == 0) {
        position->file = dwarf_linesrc(row, NULL, NULL);
        position->line = line;
    }
}

struct source_position *source_lookup_find(struct source_lookup *lookup, uint64_t address)
{
    struct source_position *positions = NULL;
    const struct symbol *symbol = binary_symbol_at(lookup->binary, address);
    arrput(positions, ((struct source_position){.name = symbol ? symbol->name : NULL}));
    address += binary_link_base(lookup->binary);
    Dwarf_Die *unit = find_range(lookup->units, address);
    if (!unit)
        return positions;

    const char *folder = positions->folder = dwarf_own_string(unit, DW_AT_comp_dir);
    const Dwarf_Die *function = find_function(lookup, unit, address);
    if (function) {
        Dwarf_Die scope = *function;
        positions->name = positions->name ?: name_of(scope);
        for (int depth = 0; depth < NESTING_LIMIT && enter_scope(&scope, address); depth++) {
            if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine)
                continue;
            set_call_site(positions, unit, &scope);
            arrins(positions, 0, ((struct source_position){name_of(scope), folder, NULL, 0}));
        }
    }
    set_line(positions, unit, address);
    return positions;
}
