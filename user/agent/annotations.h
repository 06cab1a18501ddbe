/* What a pod asks for with its covtrace/ label and annotations. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

#define ANNOTATION_PREFIX "covtrace/"

/*
 * Sets `settings` to NULL if the pod does not opt in, and otherwise to an object with a field for
 * each annotation that it has: a list, a number, a truth value or a name.
 */
int annotations_read(json_t **settings, json_t *metadata, struct error *error);

/* Whether `text` is a name that is safe in any path, label or query. */
bool annotations_is_name(const char *text);
