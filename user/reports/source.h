/* The text of source files and patches, whatever their line endings. */
#pragma once

#include <stddef.h>

#include "user/store/checksum.h"

enum source_status {
    SOURCE_MISSING,
    SOURCE_CHANGED,    /* it is not the text that was recorded */
    SOURCE_UNVERIFIED, /* the recording has no checksum to compare it with */
    SOURCE_SAME,
};

struct source {
    char *text;
    size_t size;
    char **lines; /* stb_ds array of pointers into `text`, once it is split */
};

/* Fails with errno. */
bool source_read(struct source *source, int descriptor);

/* Cuts the text into lines, without their endings or a byte-order mark. */
void source_split(struct source *source);

/* Reads `path` with the invoker's rights, and compares it with the recorded `version`. */
enum source_status source_load(struct source *source, const char *path,
                               const struct layout_file *version);

/* Whether the line numbers of the recording apply to the text. */
static inline bool source_is_usable(enum source_status status)
{
    return status >= SOURCE_UNVERIFIED;
}

/* Reads and splits a file that source_load() found to have `status`, if that is usable. */
bool source_reload(struct source *source, const char *path, enum source_status status);

/* "missing", "changed", "unverified" or "same". */
const char *source_status_name(enum source_status status);

/* A printable copy of a line, with its tabs expanded. */
char *source_line_printable(const char *line);

void source_deinit(struct source *source);
