/* A .NET assembly: a PE file that holds metadata and CIL. */
#pragma once

#include "base/error.h"
#include "symbolize/cil.h"
#include "symbolize/metadata.h"

enum {
    ASSEMBLY_SIZE_LIMIT = 512 << 20,
};

struct assembly {
    const char *path;
    struct reader file, sections;
    struct metadata metadata;
    uint8_t version_id[GUID_SIZE]; /* the MVID, which differs for each build */
    char identity[2 * GUID_SIZE + 1];
    bool is_program;
    struct reader native_header; /* of the ReadyToRun code that it may also hold */
    struct reader pdb_id;        /* the GUID of the PDB that was made with it */
    struct reader embedded_pdb;  /* compressed */
};

/* How long the file is by its `headers`. A bundle holds other files behind it. */
uint64_t assembly_extent(struct reader headers);

/* Borrows `file` and `path`. */
int assembly_init(struct assembly *assembly, struct reader file, const char *path,
                  struct error *error);

/* What an address and a size, as in a data directory, stand for. */
struct reader assembly_read_directory(const struct assembly *assembly, struct reader entry);

static inline uint32_t assembly_method_count(const struct assembly *assembly)
{
    return assembly->metadata.tables[TABLE_METHOD].row_count;
}

/* False for a method that is abstract, native or the runtime's own. */
bool assembly_has_body(const struct assembly *assembly, uint32_t method);

/* From the method's header on. */
struct reader assembly_find_body(const struct assembly *assembly, uint32_t method);
