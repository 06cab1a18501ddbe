/* The MD5 of a source file, by which DWARF and recordings tell its versions apart. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "symbolize/layout.h"

enum {
    CHECKSUM_SIZE = 16,
    SOURCE_SIZE_LIMIT = 256 << 20,
};

/* Opens a source file with the invoker's rights, unless it is empty or too large. Else -1. */
int source_open(const char *path);

/* False if the file cannot be read. */
bool checksum_of_source(const char *path, uint8_t checksum[CHECKSUM_SIZE]);

/* Two recordings of one build found different text at this path, so neither can be trusted. */
void checksum_dispute(struct layout_file *file);
bool checksum_is_disputed(const struct layout_file *file);
