/* Finds the symbols of an assembly. */
#include "symbolize/managed_lines.h"

#include <errno.h>
#include <fcntl.h>

#include "base/deflate.h"
#include "base/file.h"
#include "base/memory.h"
#include "base/paths.h"

enum {
    SYMBOLS_SIZE_LIMIT = 256 << 20,
    DEFLATE_RATIO_LIMIT = 1032,
};

struct format {
    bool replaces_extension;
    const char *extension;
    const char *(*read)(struct managed_lines *lines, const struct assembly *assembly,
                        struct reader data);
};

static const struct format formats[] = {
    {true, ".pdb", portable_pdb_read},
    {false, ".mdb", mono_symbols_read},
};

bool managed_lines_add_file(struct managed_lines *lines, char *path)
{
    /* A build on Windows is often run on Linux. */
    for (char *at = path; (at = strchr(at, '\\'));)
        *at = '/';
    arrput(lines->files, ((struct layout_file){.path = path_join("", path)}));
    return arrlenu(lines->files) <= MANAGED_FILE_LIMIT;
}

bool managed_lines_add_point(struct managed_lines *lines, uint32_t method,
                             struct sequence_point point)
{
    struct method_lines *own = &lines->methods[method];
    if (!own->count)
        own->first = arrlenu(lines->points);
    if (own->first + own->count != arrlenu(lines->points) ||
        arrlenu(lines->points) >= MANAGED_POINT_LIMIT || point.line > INT32_MAX ||
        (point.line && point.file >= arrlenu(lines->files)) ||
        (own->count && point.offset < arrlast(lines->points).offset))
        return false;
    /* Of several at one offset, only the last has code. */
    if (own->count && point.offset == arrlast(lines->points).offset) {
        arrlast(lines->points) = point;
    } else {
        arrput(lines->points, point);
        own->count++;
    }
    return true;
}

void managed_lines_deinit(struct managed_lines *lines)
{
    array_each(file, lines->files)
        free(file->path);
    arrfree(lines->files);
    arrfree(lines->points);
    free(take(lines->methods, NULL));
}

static int read_symbols(struct managed_lines *lines, const struct assembly *assembly,
                        const struct format *format, struct reader data, const char *name,
                        struct error *error)
{
    lines->methods = memory_allocate(assembly_method_count(assembly) + 1, sizeof(*lines->methods));
    const char *cause = format->read(lines, assembly, data);
    if (!cause)
        return 0;
    if (arrlenu(lines->files) > MANAGED_FILE_LIMIT || arrlenu(lines->points) == MANAGED_POINT_LIMIT)
        cause = LINES_OVER_LIMIT;
    managed_lines_deinit(lines);
    return fail(error, ERROR_BAD_INPUT, "%s %s", name, cause);
}

static int read_embedded(struct managed_lines *lines, const struct assembly *assembly,
                         struct error *error)
{
    struct reader packed = assembly->embedded_pdb;
    uint32_t size = reader_u32(&packed);
    if (size > SYMBOLS_SIZE_LIMIT)
        return fail(error, ERROR_TOO_LARGE, "the PDB embedded in %s is over the limit of %d MiB",
                    assembly->path, SYMBOLS_SIZE_LIMIT >> 20);
    if (size / DEFLATE_RATIO_LIMIT > reader_left(&packed))
        size = 0;
    SCOPED_MEMORY uint8_t *data = memory_resize(NULL, size);
    bool is_whole = inflate_raw(packed, data, size);
    SCOPED_MEMORY char *name = string_format("the PDB embedded in %s", assembly->path);
    return read_symbols(lines, assembly, &formats[0], reader_make(data, is_whole ? size : 0), name,
                        error);
}

/* Takes over `descriptor`. */
static int read_file(struct managed_lines *lines, const struct assembly *assembly,
                     const struct format *format, int descriptor, const char *path,
                     struct error *error)
{
    SCOPED_DESCRIPTOR int file = descriptor;
    size_t size;
    SCOPED_MEMORY char *data = file < 0 ? NULL : file_read(file, SYMBOLS_SIZE_LIMIT, &size);
    if (!data)
        return errno == ENOENT || errno == ENOTDIR ? 0
                                                   : file_explain(path, SYMBOLS_SIZE_LIMIT, error);
    return read_symbols(lines, assembly, format, reader_make(data, size), path, error);
}

int managed_lines_find(struct managed_lines *lines, const struct assembly *assembly, int root,
                       char *const *folders, struct error *error)
{
    *lines = (struct managed_lines){0};
    int status = assembly->embedded_pdb.at ? read_embedded(lines, assembly, error) : 0;
    for (const struct format *format = formats; format < formats + COUNT_OF(formats); format++) {
        const char *dot =
            format->replaces_extension ? strrchr(basename(assembly->path), '.') : NULL;
        SCOPED_MEMORY char *beside = string_format("%.*s%s", dot ? (int)(dot - assembly->path) : -1,
                                                   assembly->path, format->extension);
        if (!lines->methods)
            status |=
                read_file(lines, assembly, format, file_open_in_root(root, beside), beside, error);
        for (size_t index = 0; index < arrlenu(folders) && !lines->methods; index++) {
            SCOPED_MEMORY char *path = path_join(folders[index], basename(beside));
            status |= read_file(lines, assembly, format, file_open_regular(AT_FDCWD, path, 0), path,
                                error);
        }
    }
    return lines->methods ? 0 : status;
}
