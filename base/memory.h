/*
 * Allocation, containers and scope guards. Running out of memory aborts: nothing that protects a
 * target depends on covtrace's staying alive. Sizes that come from input are checked against a
 * limit before they get here.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *memory_allocate(size_t count, size_t size) __attribute__((returns_nonnull)); /* zeroed */
void *memory_resize(void *memory, size_t size) __attribute__((returns_nonnull));
char *string_copy(const char *text) __attribute__((returns_nonnull));
char *string_format(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* stb_ds is the one container library: arrput, arrlenu, hmput, shput and the rest. */
#define STBDS_REALLOC(context, memory, size) memory_resize(memory, size)
#define STBDS_FREE(context, memory) free(memory)
#include <stb/stb_ds.h>

/* Points `item` at each element of an stb_ds array, which must not grow meanwhile. */
#define array_each(item, array)                                                                    \
    for (__typeof__(*(array)) /* NOLINT(bugprone-macro-parentheses) */ *item = (array);            \
         (item) && (item) < (array) + arrlenu(array); (item)++)

#define COUNT_OF(table) (sizeof(table) / sizeof((table)[0]))

/* Frees an stb_ds array of strings, and the strings. */
void strings_free(char **strings);

static inline void guard_free(void *variable)
{
    free(*(void **)variable);
}

static inline void guard_array(void *variable)
{
    char *array = *(void **)variable;
    arrfree(array);
}

static inline void guard_close(const int *descriptor)
{
    if (*descriptor >= 0)
        close(*descriptor);
}

static inline void guard_stream(FILE **stream)
{
    if (*stream)
        fclose(*stream);
}

#define SCOPED(release) __attribute__((cleanup(release)))
#define SCOPED_MEMORY SCOPED(guard_free)
#define SCOPED_ARRAY SCOPED(guard_array)
#define SCOPED_DESCRIPTOR SCOPED(guard_close)
#define SCOPED_STREAM SCOPED(guard_stream)

/* Moves a value out of a guarded variable, leaving `empty` (NULL or -1) behind. */
#define take(variable, empty)                                                                      \
    ({                                                                                             \
        __typeof__(variable) taken = (variable);                                                   \
        (variable) = (empty);                                                                      \
        taken;                                                                                     \
    })
