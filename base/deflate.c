/* Through libdeflate, which is two to three times as fast as zlib. */
#include "base/deflate.h"

#include <libdeflate.h>

#include "base/memory.h"

enum {
    FASTEST_LEVEL = 1,
    USUAL_LEVEL = 6,
};

static void pack(typeof(libdeflate_zlib_compress) *compress, int level, uint8_t **packed,
                 const void *plain, size_t size)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(level);
    if (!compressor)
        abort();
    /* gzip's wrapping is the larger. */
    size_t start = arrlenu(*packed), room = libdeflate_gzip_compress_bound(compressor, size);
    size_t used = compress(compressor, plain, size, arraddnptr(*packed, room), room);
    arrsetlen(*packed, start + used);
    libdeflate_free_compressor(compressor);
}

void deflate_zlib(uint8_t **packed, const void *plain, size_t size)
{
    pack(libdeflate_zlib_compress, FASTEST_LEVEL, packed, plain, size);
}

void deflate_gzip(uint8_t **packed, const void *plain, size_t size)
{
    pack(libdeflate_gzip_compress, USUAL_LEVEL, packed, plain, size);
}

static bool unpack(typeof(libdeflate_zlib_decompress) *decompress, struct reader packed,
                   void *plain, size_t size)
{
    struct libdeflate_decompressor *decompressor = libdeflate_alloc_decompressor();
    if (!decompressor)
        abort();
    bool is_whole = decompress(decompressor, packed.at, reader_left(&packed), plain, size, NULL) ==
                    LIBDEFLATE_SUCCESS;
    libdeflate_free_decompressor(decompressor);
    return is_whole;
}

bool inflate_zlib(struct reader packed, void *plain, size_t size)
{
    return unpack(libdeflate_zlib_decompress, packed, plain, size);
}

bool inflate_raw(struct reader packed, void *plain, size_t size)
{
    return unpack(libdeflate_deflate_decompress, packed, plain, size);
}
