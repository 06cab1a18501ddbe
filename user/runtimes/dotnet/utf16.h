/* The runtime's strings. */
#pragma once

#include "base/reader.h"

/* Reads UTF-16 up to its NUL, and writes as much of it in UTF-8 as `size` bytes hold. */
static inline void utf16_read(struct reader *reader, char *text, size_t size)
{
    static const uint8_t leads[] = {0x00, 0xc0, 0xe0, 0xf0};
    size_t length = 0;
    for (uint32_t code; (code = reader_u16(reader));) {
        struct reader ahead = *reader;
        if (code >> 10 == 0xd800 >> 10 && reader_u16(&ahead) >> 10 == 0xdc00 >> 10)
            code = 0x10000 + ((code & 0x3ff) << 10 | (reader_u16(reader) & 0x3ff));
        unsigned more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        if (length + more + 1 >= size)
            continue;
        text[length++] = (char)(leads[more] | code >> 6 * more);
        while (more--)
            text[length++] = (char)(0x80 | (code >> 6 * more & 0x3f));
    }
    text[length] = '\0';
}
