/* An x86-64 ELF executable or shared library, with its debug information wherever that lives. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "symbolize/allowance.h"
#include "symbolize/elf_file.h"

struct binary;

struct binary_options {
    const char *path;           /* as the target sees it: for messages, and to find a debuglink */
    int root;                   /* the target's root folder; borrowed while the binary is open */
    char *const *debug_folders; /* stb_ds array of --debug-dir values, in covtrace's own root */
    bool (*cancelled)(void *context); /* polled during a debuginfod download; may be NULL */
    void *context;
};

/* Duplicates `descriptor`. A script, a foreign or a corrupt file is ERROR_BAD_INPUT. */
int binary_open(struct binary **binary, int descriptor, const struct binary_options *options,
                struct error *error);
void binary_close(struct binary *binary);

/* Whether the file, or one that holds its debug information, has been written to since. */
bool binary_has_changed(const struct binary *binary);

struct allowance *binary_allowance(const struct binary *binary);

/* Fails if what has been read cannot be relied on: a file changed, or a limit stopped a parser. */
int binary_check(const struct binary *binary, struct error *error);

/* The program, its debug file and its dwz file, as they were opened. One that it lacks is zeroed.
 */
struct binary_files {
    struct stat all[3];
};
struct binary_files binary_files(struct binary *binary);

/* The build id in hex, or a hash of the content when there is none. */
const char *binary_identity(struct binary *binary);

/* Whether line tables were found. The first call searches for separate debug information. */
bool binary_has_lines(struct binary *binary);

/* Turns a file offset into an address from the module's base. False outside every PT_LOAD. */
bool binary_address_of_offset(const struct binary *binary, uint64_t offset, uint64_t *address);

/* The reverse. False for an address that has no bytes in the file. */
bool binary_offset_of_address(const struct binary *binary, uint64_t address, uint64_t *offset);

/*
 * Addresses count from the module's base everywhere, except in the file's own tables: theirs are
 * link addresses, which are greater by this much (0 unless the program is linked to one place).
 */
uint64_t binary_link_base(const struct binary *binary);

/* What is loaded at `address`, up to the end of its segment. Failed outside every segment. */
struct reader binary_bytes_at(const struct binary *binary, uint64_t address);

/* The options that it was opened with. The strings are the binary's own copies. */
const struct binary_options *binary_options(const struct binary *binary);

Elf *binary_elf(const struct binary *binary);

/*
 * The file that holds the debug information (often the binary itself) and its DWARF, or NULL. The
 * first call searches. One Dwarf handle serves one thread at a time. Asking libdw for a split unit
 * (dwarf_get_units() or dwarf_cu_info() with `subdie`, or an "integrated" attribute such as
 * dwarf_diename() of a skeleton unit) makes it open a path that the target chose: never do.
 */
Elf *binary_debug_elf(struct binary *binary);
Dwarf *binary_dwarf(struct binary *binary);

/* Why debug information that exists cannot be used, as a clause; NULL when there is no such. */
const char *binary_debug_problem(struct binary *binary);

struct symbol {
    uint64_t address;
    uint64_t size;    /* 0 when the symbol table does not say */
    const char *name; /* the linkage name; lives as long as the binary */
    uint8_t rank;     /* among the names of one address, lower is better known */
};

/*
 * An stb_ds array of the functions in .symtab (the debug file's too), .dynsym and .gopclntab, by
 * address and then by rank. The binary owns it.
 */
const struct symbol *binary_symbols(struct binary *binary);

/* The best name of the function that holds `address`, or NULL. */
const struct symbol *binary_symbol_at(struct binary *binary, uint64_t address);
