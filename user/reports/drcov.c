/* drcov version 2, for Lighthouse and its kin: the addresses that ran, with no need of source. */
#include <endian.h>
#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "user/reports/formats.h"

struct block {
    uint32_t start;
    uint16_t size, module;
};
_Static_assert(sizeof(struct block) == 8, "drcov's records are packed");

/* One build, which several modules may have recorded. */
struct image {
    const struct covered_module *module;
    uint64_t size;
};

static size_t image_of(struct image **images, const struct covered_module *module)
{
    array_each(image, *images)
        if (strcmp(image->module->recorded->identity, module->recorded->identity) == 0)
            return image - *images;
    arrput(*images, (struct image){.module = module});
    return arrlenu(*images) - 1;
}

static void add_blocks(struct block **blocks, struct image **images,
                       const struct covered_module *module)
{
    const struct layout_point *points = module->recorded->layout.points;
    size_t id = image_of(images, module);
    array_each(point, points) {
        (*images)[id].size = MAX((*images)[id].size, (uint64_t)point->address + point->size);
        struct block block = {htole32(point->address), htole16(MIN(point->size, UINT16_MAX)),
                              htole16(id)};
        if (point->size && module->states[point - points] == POINT_HIT)
            arrput(*blocks, block);
    }
}

int write_drcov(FILE *stream, const struct coverage *coverage, struct error *error)
{
    if (isatty(fileno(stream)))
        return fail(error, ERROR_USAGE, "drcov is binary, so name a file for it with -o");
    SCOPED_ARRAY struct image *images = NULL;
    SCOPED_ARRAY struct block *blocks = NULL;
    array_each(module, coverage->modules)
        if (arrlenu(module->recorded->layout.points))
            add_blocks(&blocks, &images, module);

    fprintf(stream,
            "DRCOV VERSION: 2\nDRCOV FLAVOR: covtrace\nModule Table: version 2, count %zu\n"
            "Columns: id, base, end, entry, path\n",
            arrlenu(images));
    for (size_t id = 0; id < arrlenu(images); id++) {
        /* Readers split a row at each ", ", and take offsets from the base, wherever that is. */
        SCOPED_MEMORY char *path = string_copy(images[id].module->path);
        for (char *separator = path; (separator = strstr(separator, ", "));)
            separator[1] = '_';
        uint64_t base = (uint64_t)(id + 1) << 40;
        fprintf(stream, "%zu, 0x%016" PRIx64 ", 0x%016" PRIx64 ", 0x%016x, %s\n", id, base,
                base + images[id].size, 0, path);
    }
    fprintf(stream, "BB Table: %zu bbs\n", arrlenu(blocks));
    if (blocks)
        fwrite(blocks, sizeof(*blocks), arrlenu(blocks), stream);
    return 0;
}
