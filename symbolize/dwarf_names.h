/* Finds the function behind a DWARF entry: its name, and where it is defined. */
#pragma once

#include "symbolize/line_tables.h"

/* Serves the entries of one file. Start it with the first two fields, and the rest zero. */
struct dwarf_names {
    struct line_tables *tables;
    Dwarf_Die *skeleton; /* whose line table numbers the files of a split unit; else NULL */
    struct origin_slot *origins;
    struct name_container *containers;
    struct plain_name *plain_names;
    uint32_t open_container; /* counts from 1 */
};

/* The map's index of the function of which `die` is a copy. It is added if it is new. */
uint32_t dwarf_names_function(struct dwarf_names *names, Dwarf_Die *die);

/* The map's index of the file that an attribute numbers, or LAYOUT_NONE. It may be NULL. */
uint32_t dwarf_names_file(struct dwarf_names *names, Dwarf_Attribute *attribute);

/* Bracket the children of a namespace, type or function. `end` is where they end, or NULL. */
void dwarf_names_enter(struct dwarf_names *names, Dwarf_Die *die);
void dwarf_names_leave(struct dwarf_names *names, const void *end);

/* Qualifies the functions that have no linkage name with what encloses them, and frees `names`. */
void dwarf_names_finish(struct dwarf_names *names);
