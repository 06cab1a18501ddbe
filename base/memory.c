/* Allocation that does not fail, and the one copy of stb_ds's implementation. */
#include <stdarg.h>
#include <string.h>

/* stb_ds's hashes shift into the sign bit on purpose. */
size_t stbds_hash_bytes(void *p, size_t len, size_t seed) __attribute__((no_sanitize("shift")));
static size_t stbds_siphash_bytes(void *p, size_t len, size_t seed)
    __attribute__((no_sanitize("shift")));

#define STB_DS_IMPLEMENTATION
#include "base/memory.h"

static void *require(void *memory)
{
    if (!memory) {
        fputs("covtrace: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *memory_allocate(size_t count, size_t size)
{
    return require(calloc(count ? count : 1, size));
}

void *memory_resize(void *memory, size_t size)
{
    return require(realloc(memory, size ? size : 1));
}

char *string_copy(const char *text)
{
    return require(strdup(text));
}

char *string_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return require(length < 0 ? NULL : text);
}

void strings_free(char **strings)
{
    array_each(string, strings)
        free(*string);
    arrfree(strings);
}
