/*
 * Reading little-endian binary data that someone else controls. A read past the end gives zero,
 * empties the reader and sets `failed`, so a parser checks once, after a whole record.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct reader {
    const uint8_t *at, *end;
    bool failed;
};

static inline struct reader reader_make(const void *data, size_t size)
{
    const uint8_t *start = data;
    return (struct reader){.at = start, .end = start ? start + size : NULL, .failed = !start};
}

static inline size_t reader_left(const struct reader *reader)
{
    return reader->end - reader->at;
}

static inline void reader_fail(struct reader *reader)
{
    reader->at = reader->end;
    reader->failed = true;
}

/* Steps over `size` bytes and returns the first, or NULL when there are too few. */
static inline const uint8_t *reader_bytes(struct reader *reader, uint64_t size)
{
    const uint8_t *start = reader->at;
    if (!start || size > reader_left(reader)) {
        reader_fail(reader);
        return NULL;
    }
    reader->at += size;
    return start;
}

/* Steps over `size` bytes and returns a reader of just those. */
static inline struct reader reader_slice(struct reader *reader, uint64_t size)
{
    return reader_make(reader_bytes(reader, size), size);
}

/* A copy that starts `offset` bytes further on. */
static inline struct reader reader_from(struct reader reader, uint64_t offset)
{
    reader_bytes(&reader, offset);
    return reader;
}

/* An integer of up to 8 bytes. */
static inline uint64_t reader_unsigned(struct reader *reader, size_t size)
{
    uint64_t value = 0;
    const uint8_t *bytes = reader_bytes(reader, size <= sizeof(value) ? size : UINT64_MAX);
    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static inline int64_t reader_signed(struct reader *reader, size_t size)
{
    uint64_t sign = UINT64_C(1) << ((size * 8 - 1) & 63);
    return (int64_t)((reader_unsigned(reader, size) ^ sign) - sign);
}

static inline uint8_t reader_u8(struct reader *reader)
{
    return reader_unsigned(reader, 1);
}

static inline uint16_t reader_u16(struct reader *reader)
{
    return reader_unsigned(reader, 2);
}

static inline uint32_t reader_u32(struct reader *reader)
{
    return reader_unsigned(reader, 4);
}

static inline uint64_t reader_u64(struct reader *reader)
{
    return reader_unsigned(reader, 8);
}

static inline uint64_t reader_leb128(struct reader *reader, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64;) {
        uint8_t byte = reader_u8(reader);
        value |= (uint64_t)(byte & 0x7f) << shift;
        shift += 7;
        if (!(byte & 0x80))
            return is_signed && (byte & 0x40) && shift < 64 ? value | UINT64_MAX << shift : value;
    }
    reader_fail(reader);
    return 0;
}

static inline uint64_t reader_uleb(struct reader *reader)
{
    return reader_leb128(reader, false);
}

static inline int64_t reader_sleb(struct reader *reader)
{
    return (int64_t)reader_leb128(reader, true);
}

/* A string that ends within the data; "" when it does not. */
static inline const char *reader_string(struct reader *reader)
{
    size_t length = reader->at ? strnlen((const char *)reader->at, reader_left(reader)) : 0;
    const uint8_t *text = reader_bytes(reader, length + 1);
    return text ? (const char *)text : "";
}
