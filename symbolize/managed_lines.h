/* The sequence points of an assembly, from a portable PDB or from Mono's .mdb file. */
#pragma once

#include "symbolize/assembly.h"
#include "symbolize/layout.h"

enum {
    MANAGED_POINT_LIMIT = 1 << 23,
    MANAGED_FILE_LIMIT = 1 << 17,
    MANAGED_PATH_LIMIT = 4096,
};

struct sequence_point {
    uint32_t offset;
    uint32_t file;
    uint32_t line; /* 0 for a hidden one: code that the compiler added */
};

struct method_lines {
    uint32_t first, count; /* its sequence points, in the order of their offsets */
    uint32_t kickoff;      /* the method that was turned into this MoveNext, or 0 */
};

struct managed_lines {
    struct layout_file *files;     /* stb_ds array */
    struct sequence_point *points; /* stb_ds array */
    struct method_lines *methods;  /* by row; NULL if the assembly has no symbols */
};

/*
 * Reads the embedded PDB, or a symbol file beside the assembly's path under `root` or in one of
 * `folders`, an stb_ds array. Having none is no failure; one that is damaged or another build's is.
 */
int managed_lines_find(struct managed_lines *lines, const struct assembly *assembly, int root,
                       char *const *folders, struct error *error);

void managed_lines_deinit(struct managed_lines *lines);

/* The readers of the formats fill in `lines`, whose `methods` are zeroed. They give the cause. */
const char *portable_pdb_read(struct managed_lines *lines, const struct assembly *assembly,
                              struct reader data);
const char *mono_symbols_read(struct managed_lines *lines, const struct assembly *assembly,
                              struct reader data);

/* For the readers. Both are false past a limit, or for what breaks the order of the points. */
bool managed_lines_add_file(struct managed_lines *lines, char *path);
bool managed_lines_add_point(struct managed_lines *lines, uint32_t method,
                             struct sequence_point point);

#define LINES_OVER_LIMIT "is over the limit of 131,072 files or 8 million sequence points"
#define LINES_DAMAGED "is damaged or cut short"
#define LINES_OF_OTHER_BUILD "belongs to another build"
