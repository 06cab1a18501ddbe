/* Text from targets and users, made safe to show. */
#pragma once

#include <stdbool.h>

/* A copy in valid UTF-8, with "?" for each control character and stray byte. */
char *text_printable(const char *text);

/* Whether any glob in the stb_ds array matches all of `text`. "*" also matches "/". */
bool text_matches_any(char *const *globs, const char *text);

bool text_starts_with(const char *text, const char *prefix);
