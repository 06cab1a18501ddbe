/* One open ELF file: a program, or a file of debug information. */
#pragma once

#include <elfutils/libdw.h>
#include <gelf.h>
#include <sys/stat.h>

#include "base/reader.h"

struct elf_file {
    Elf *elf;     /* NULL when closed */
    Dwarf *dwarf; /* NULL until elf_file_load_dwarf() succeeds */
    bool has_tried_dwarf;
    void **inflated; /* see inflation.h */
    int descriptor;
    struct stat status;     /* when it was opened */
    uint64_t inflated_size; /* of the file, and of its compressed sections besides */
    struct truncation_guard *guard;
    const char *excess; /* the limit for which it was refused, as a clause; or NULL */
};

struct elf_section {
    uint64_t link_address;
    struct reader data; /* decompressed */
};

/* Takes over `descriptor`, which may be -1. False unless it is x86-64 ELF within the limits. */
bool elf_file_init(struct elf_file *file, int descriptor);

/* Harmless on a zeroed or closed file. */
void elf_file_deinit(struct elf_file *file);

/* Whether it has been written to since it was opened: what was read may then be any mixture. */
bool elf_file_has_changed(const struct elf_file *file);

bool elf_file_load_dwarf(struct elf_file *file);

const char *elf_section_name(Elf *elf, const GElf_Shdr *header); /* "" if it has none */

/* Both also find ".debug_x" under its old compressed name, ".zdebug_x". `elf` may be NULL. */
bool elf_has_section(Elf *elf, const char *name);
struct elf_section elf_find_section(Elf *elf, const char *name); /* data.failed if it is absent */

/* The first program header of a type. */
bool elf_find_segment(Elf *elf, uint32_t type, GElf_Phdr *segment);

/* The whole file. */
struct reader elf_content(Elf *elf);

/* The build id in hex, to be freed; NULL without one. */
char *elf_build_id(Elf *elf);

/* `size` bytes in hex, to be freed. */
char *elf_format_id(const uint8_t *bytes, size_t size);
