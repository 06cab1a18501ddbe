/* Tokens and headers in files that people save with an editor. No message quotes them. */
#pragma once

#include "base/error.h"

/* An stb_ds array of the file's lines, trimmed and without the empty ones. */
int secrets_read_lines(char ***lines, const char *path, struct error *error);

/* The one word in `text`, without the white space around it; to be freed. `source` names it. */
int secrets_parse_token(char **token, const char *text, const char *source, struct error *error);
int secrets_read_token(char **token, const char *path, struct error *error);
