/* Reading JSON that someone else made: a missing or mistyped field reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static inline json_t *field_follow(json_t *value, const char *const *names)
{
    while (*names)
        value = json_object_get(value, *names++);
    return value;
}

/* These follow a path of names: field_text(pod, "metadata", "name"). */
#define field(value, ...) field_follow(value, (const char *const[]){__VA_ARGS__, NULL})
#define field_text(value, ...) (json_string_value(field(value, __VA_ARGS__)) ?: "")
#define field_number(value, ...) json_integer_value(field(value, __VA_ARGS__))
#define field_is(value, text, ...) (strcmp(field_text(value, __VA_ARGS__), text) == 0)

#define each_element(element, array)                                                               \
    for (size_t element##_at = 0; element##_at < json_array_size(array); element##_at++)           \
        for (json_t * (element) = json_array_get(array, element##_at); element; (element) = NULL)

/* The element of `array` whose "name" is `name`, or NULL. */
static inline json_t *field_find_named(json_t *array, const char *name)
{
    each_element(element, array)
        if (field_is(element, name, "name"))
            return element;
    return NULL;
}

/* A JSON string of any bytes. */
static inline json_t *field_of_text(const char *text)
{
    SCOPED_MEMORY char *printable = text_printable(text);
    return json_string(printable);
}
