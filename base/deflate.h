/* Whole buffers into and out of DEFLATE. */
#pragma once

#include "base/reader.h"

/* Both append to an stb_ds array. The first is made for speed, and the second for size. */
void deflate_zlib(uint8_t **packed, const void *plain, size_t size);
void deflate_gzip(uint8_t **packed, const void *plain, size_t size);

/* Both fail unless `packed` holds exactly `size` bytes. */
bool inflate_zlib(struct reader packed, void *plain, size_t size);
bool inflate_raw(struct reader packed, void *plain, size_t size);
