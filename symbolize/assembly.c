/* Reads the PE headers of an assembly (ECMA-335, II.25), and its debug directory. */
#include "symbolize/assembly.h"

#include <stdio.h>

enum {
    PE_POINTER_OFFSET = 0x3c,
    PE_SIGNATURE = 0x4550,
    PE32_MAGIC = 0x10b,
    PE32_DIRECTORIES_OFFSET = 96,
    PE64_DIRECTORIES_OFFSET = 112,
    SECTION_SIZE = 40,
    SECTION_LIMIT = 96,
    DIRECTORY_SIZE = 8,
    DEBUG_DIRECTORY = 6,
    CLI_DIRECTORY = 14,
    CLI_METADATA_OFFSET = 8,
    CLI_ENTRY_POINT_OFFSET = 20,
    CLI_NATIVE_HEADER_OFFSET = 64,
    DEBUG_ENTRY_SIZE = 28,
    DEBUG_CODE_VIEW = 2,
    DEBUG_EMBEDDED_PDB = 17,
    PORTABLE_CODE_VIEW_VERSION = 0x504d,
    CODE_TYPE_MASK = 3,
};

/* From a relative virtual address to the end of its section. */
static struct reader find_address(const struct assembly *assembly, uint32_t address)
{
    for (struct reader sections = assembly->sections; address && reader_left(&sections);) {
        struct reader section = reader_from(reader_slice(&sections, SECTION_SIZE), 12);
        uint32_t start = reader_u32(&section), size = reader_u32(&section);
        struct reader content = reader_from(assembly->file, reader_u32(&section));
        if (address >= start && address - start < size)
            return reader_from(reader_slice(&content, size), address - start);
    }
    return reader_make(NULL, 0);
}

struct reader assembly_read_directory(const struct assembly *assembly, struct reader entry)
{
    struct reader content = find_address(assembly, reader_u32(&entry));
    return reader_slice(&content, reader_u32(&entry));
}

static void read_debug_entries(struct assembly *assembly, struct reader entries)
{
    while (reader_left(&entries) >= DEBUG_ENTRY_SIZE) {
        struct reader entry = reader_from(reader_slice(&entries, DEBUG_ENTRY_SIZE), 10);
        uint16_t minor_version = reader_u16(&entry);
        uint32_t type = reader_u32(&entry), size = reader_u32(&entry);
        struct reader content = find_address(assembly, reader_u32(&entry));
        content = reader_from(reader_slice(&content, size), sizeof("RSDS") - 1);
        if (type == DEBUG_CODE_VIEW && minor_version == PORTABLE_CODE_VIEW_VERSION)
            assembly->pdb_id = reader_slice(&content, GUID_SIZE);
        else if (type == DEBUG_EMBEDDED_PDB)
            assembly->embedded_pdb = content;
    }
}

/* Returns the data directories. */
static struct reader read_headers(struct assembly *assembly)
{
    struct reader pointer = reader_from(assembly->file, PE_POINTER_OFFSET);
    struct reader header = reader_from(assembly->file, reader_u32(&pointer));
    if (reader_u32(&header) != PE_SIGNATURE)
        reader_fail(&header);
    reader_u16(&header);
    uint16_t section_count = reader_u16(&header);
    reader_bytes(&header, 12);
    uint16_t optional_size = reader_u16(&header);
    reader_u16(&header);
    struct reader optional = reader_slice(&header, optional_size), magic = optional;
    if (section_count <= SECTION_LIMIT)
        assembly->sections = reader_slice(&header, section_count * SECTION_SIZE);
    return reader_from(optional, reader_u16(&magic) == PE32_MAGIC ? PE32_DIRECTORIES_OFFSET
                                                                  : PE64_DIRECTORIES_OFFSET);
}

uint64_t assembly_extent(struct reader headers)
{
    struct assembly assembly = {.file = headers};
    read_headers(&assembly);
    uint64_t extent = 0;
    while (reader_left(&assembly.sections)) {
        struct reader section = reader_from(reader_slice(&assembly.sections, SECTION_SIZE), 16);
        uint64_t size = reader_u32(&section), end = reader_u32(&section) + size;
        extent = end > extent ? end : extent;
    }
    return extent;
}

static bool read_identity(struct assembly *assembly)
{
    uint32_t index = metadata_cell(&assembly->metadata, TABLE_MODULE, 1, MODULE_MVID);
    struct reader heap = reader_from(assembly->metadata.guids, (uint64_t)(index - 1) * GUID_SIZE);
    const uint8_t *guid = reader_bytes(&heap, GUID_SIZE);
    for (size_t at = 0; guid && at < GUID_SIZE; at++) {
        assembly->version_id[at] = guid[at];
        snprintf(assembly->identity + 2 * at, 3, "%02x", guid[at]);
    }
    return guid;
}

int assembly_init(struct assembly *assembly, struct reader file, const char *path,
                  struct error *error)
{
    *assembly = (struct assembly){.path = path, .file = file};
    struct reader directories = read_headers(assembly);
    struct reader header =
        assembly_read_directory(assembly, reader_from(directories, CLI_DIRECTORY * DIRECTORY_SIZE));
    if (header.failed)
        return fail(error, ERROR_BAD_INPUT, "%s is not a .NET assembly, or is cut short", path);
    if (!metadata_init(
            &assembly->metadata,
            assembly_read_directory(assembly, reader_from(header, CLI_METADATA_OFFSET))) ||
        !read_identity(assembly))
        return fail(error, ERROR_BAD_INPUT, "the metadata of %s is damaged; build it again", path);
    struct reader entry_point = reader_from(header, CLI_ENTRY_POINT_OFFSET);
    assembly->is_program = reader_u32(&entry_point);
    assembly->native_header =
        assembly_read_directory(assembly, reader_from(header, CLI_NATIVE_HEADER_OFFSET));
    read_debug_entries(assembly,
                       assembly_read_directory(
                           assembly, reader_from(directories, DEBUG_DIRECTORY * DIRECTORY_SIZE)));
    return 0;
}

bool assembly_has_body(const struct assembly *assembly, uint32_t method)
{
    const struct metadata *metadata = &assembly->metadata;
    return metadata_cell(metadata, TABLE_METHOD, method, METHOD_ADDRESS) &&
           !(metadata_cell(metadata, TABLE_METHOD, method, METHOD_IMPLEMENTATION) & CODE_TYPE_MASK);
}

struct reader assembly_find_body(const struct assembly *assembly, uint32_t method)
{
    return find_address(assembly,
                        metadata_cell(&assembly->metadata, TABLE_METHOD, method, METHOD_ADDRESS));
}
