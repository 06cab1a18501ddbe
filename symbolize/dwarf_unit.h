/*
 * The addresses in one DWARF unit. libdw reads those of a split unit only if it may open the file
 * itself, by a path that the target chose, so they are read here for units of both kinds.
 */
#pragma once

#include "symbolize/binary.h"

struct dwarf_unit {
    Dwarf_Die die;
    uint16_t version;
    uint8_t offset_size;
    uint64_t id;           /* what a skeleton and its split unit share */
    uint64_t base_address; /* a link address, as all are here */
    const uint8_t *entries_end;
    struct reader addresses;     /* the unit's part of .debug_addr */
    struct reader range_lists;   /* what a range list's offset counts from */
    struct reader range_offsets; /* what a range list's index counts from */
};

/* The sections that units refer to, looked up once. */
struct dwarf_sections {
    struct reader info, addr, ranges, rnglists, line, line_str, str;
};

struct dwarf_range {
    uint64_t start, end;
};

void dwarf_sections_init(struct dwarf_sections *sections, Dwarf *dwarf);

/* Reads a value of a form that holds a number, an offset or an index. Any other form fails. */
uint64_t dwarf_read_form(struct reader *reader, unsigned form, uint8_t offset_size);

/* Steps to the unit after `*cursor`, which starts as NULL. 1 at the end, -1 if it is corrupt. */
int dwarf_unit_next(struct dwarf_unit *unit, Dwarf *dwarf, const struct dwarf_sections *sections,
                    Dwarf_CU **cursor);

/* The name of the file that holds a skeleton's entries; NULL for any other unit. */
const char *dwarf_unit_split_name(struct dwarf_unit *unit);

/* Opens that file, to be closed by the caller, and reads its unit. False if none matches. */
bool dwarf_unit_open_split(struct dwarf_unit *split, struct elf_file *file,
                           struct dwarf_unit *skeleton, const struct binary *binary);

/* Replaces the stb_ds array's content with the entry's ranges, empty ones too. False if corrupt. */
bool dwarf_unit_ranges(const struct dwarf_unit *unit, Dwarf_Die *die, struct allowance *allowance,
                       struct dwarf_range **ranges);

/* An entry's own attribute, or NULL or 0. Neither ever looks in another entry or file. */
const char *dwarf_own_string(Dwarf_Die *die, unsigned name);
uint64_t dwarf_own_number(Dwarf_Die *die, unsigned name);
