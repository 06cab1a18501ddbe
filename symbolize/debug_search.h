/* Finds a binary's debug information. The target chose every name that is followed here. */
#pragma once

#include "symbolize/binary.h"

struct debug_files {
    struct elf_file *holder;  /* the program or `separate`, if it has DWARF that can be read */
    struct elf_file separate; /* found by build id or debuglink */
    struct elf_file shared;   /* what dwz moved out of several files */
    char *problem;            /* why `holder` is NULL although debug information exists */
};

/* Only finds the files, and inflates nothing. */
void debug_files_init(struct debug_files *debug, struct elf_file *program,
                      const struct binary_options *options);
void debug_files_deinit(struct debug_files *debug);

/* Loads the DWARF at the first call. NULL if there is none, or it is corrupt. */
Dwarf *debug_files_dwarf(struct debug_files *debug);

/* Judges a candidate. It may load the file's DWARF. */
typedef bool debug_file_test(struct elf_file *file, const void *wanted);

/*
 * Opens the first file that passes `test`, among `paths` in the target's root, their base names in
 * each debug folder, and those under /usr/lib/debug in covtrace's own root.
 */
bool debug_search(struct elf_file *file, const struct binary_options *options, char *const *paths,
                  debug_file_test *test, const void *wanted);
