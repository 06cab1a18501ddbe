/* Follows origins and specifications to a function's name and definition. */
#include "symbolize/dwarf_names.h"

#include <dwarf.h>

#include "base/search.h"

#define LINK_LIMIT 16
#define QUALIFIER_LIMIT 16

struct origin_slot {
    const uint8_t *key;
    uint32_t value;
};

/* An entry is inside a container if its bytes are. */
struct name_container {
    const uint8_t *start, *end;
    Dwarf_Die die;
    uint32_t parent; /* counts from 1 */
};

struct plain_name {
    uint32_t function;
    Dwarf_Die die;
};

static bool follow(Dwarf_Die *die, unsigned name)
{
    Dwarf_Die next;
    if (!dwarf_formref_die(dwarf_attr(die, name, &(Dwarf_Attribute){0}), &next))
        return false;
    *die = next;
    return true;
}

/* As dwarf_attr_integrate(), which may open a split file. Leaves `die` at the entry that has it. */
static Dwarf_Attribute *inherited(Dwarf_Die *die, unsigned name, Dwarf_Attribute *attribute)
{
    for (int links = 0; links < LINK_LIMIT; links++) {
        if (dwarf_attr(die, name, attribute))
            return attribute;
        if (!follow(die, DW_AT_abstract_origin) && !follow(die, DW_AT_specification))
            break;
    }
    return NULL;
}

static const char *inherited_string(Dwarf_Die die, unsigned name)
{
    return dwarf_formstring(inherited(&die, name, &(Dwarf_Attribute){0}));
}

uint32_t dwarf_names_file(struct dwarf_names *names, Dwarf_Attribute *attribute)
{
    Dwarf_Word number;
    Dwarf_Die unit;
    if (dwarf_formudata(attribute, &number) ||
        !dwarf_cu_die(attribute->cu, &unit, NULL, NULL, NULL, NULL, NULL, NULL))
        return LAYOUT_NONE;
    return line_tables_file(names->tables, names->skeleton ?: &unit, number);
}

static struct source_place read_definition(struct dwarf_names *names, Dwarf_Die die)
{
    Dwarf_Die again = die;
    Dwarf_Attribute attribute;
    Dwarf_Word line = 0;
    dwarf_formudata(inherited(&die, DW_AT_decl_line, &attribute), &line);
    uint32_t file = dwarf_names_file(names, inherited(&again, DW_AT_decl_file, &attribute));
    return (struct source_place){file, line};
}

uint32_t dwarf_names_function(struct dwarf_names *names, Dwarf_Die *die)
{
    Dwarf_Die origin = *die;
    for (int links = 0; links < LINK_LIMIT && follow(&origin, DW_AT_abstract_origin);)
        links++;
    const uint8_t *key = origin.addr;
    ptrdiff_t slot = hmgeti(names->origins, key);
    if (slot >= 0)
        return names->origins[slot].value;

    struct source_map *map = names->tables->map;
    uint32_t index = arrlenu(map->functions);
    const char *name = inherited_string(origin, DW_AT_linkage_name)
                           ?: inherited_string(origin, DW_AT_MIPS_linkage_name);
    if (!name) {
        name = inherited_string(origin, DW_AT_name) ?: "";
        arrput(names->plain_names, ((struct plain_name){index, origin}));
    }
    struct source_function function = {string_copy(allowance_spend_text(map->allowance, name)),
                                       .definition = read_definition(names, origin)};
    arrput(map->functions, function);
    hmput(names->origins, key, index);
    return index;
}

void dwarf_names_enter(struct dwarf_names *names, Dwarf_Die *die)
{
    struct name_container container = {die->addr, die->addr, *die, names->open_container};
    arrput(names->containers, container);
    names->open_container = arrlenu(names->containers);
}

void dwarf_names_leave(struct dwarf_names *names, const void *end)
{
    struct name_container *container = &names->containers[names->open_container - 1];
    container->end = end ?: container->end;
    names->open_container = container->parent;
}

/* The container of the declaration, which is where a function defined elsewhere belongs. */
static const struct name_container *find_container(const struct dwarf_names *names, Dwarf_Die die)
{
    for (int links = 0; links < LINK_LIMIT; links++)
        if (!follow(&die, DW_AT_abstract_origin) && !follow(&die, DW_AT_specification))
            break;
    const uint8_t *place = die.addr;
    size_t number = array_lower_bound(names->containers, start, place);
    while (number && names->containers[number - 1].end <= place)
        number = names->containers[number - 1].parent;
    return number ? &names->containers[number - 1] : NULL;
}

static void qualify(const struct dwarf_names *names, Dwarf_Die die, char **name)
{
    const struct name_container *container;
    for (int depth = 0; depth < QUALIFIER_LIMIT && (container = find_container(names, die));
         depth++) {
        die = container->die;
        const char *unnamed =
            dwarf_tag(&die) == DW_TAG_namespace ? "(anonymous namespace)" : "{unnamed}";
        SCOPED_MEMORY char *inner = *name;
        const char *outer = inherited_string(die, DW_AT_name) ?: unnamed;
        *name = string_format("%s::%s", allowance_spend_text(names->tables->map->allowance, outer),
                              inner);
    }
}

static bool is_exported(Dwarf_Die die)
{
    return inherited(&die, DW_AT_external, &(Dwarf_Attribute){0});
}

void dwarf_names_finish(struct dwarf_names *names)
{
    array_each(plain, names->plain_names) {
        char **name = &names->tables->map->functions[plain->function].name;
        /* What is exported without a linkage name is exported as it stands, as extern "C" is. */
        if (names->containers && **name && !is_exported(plain->die))
            qualify(names, plain->die, name);
    }
    hmfree(names->origins);
    arrfree(names->containers);
    arrfree(names->plain_names);
}
