/* The named functions of a binary. Callers use binary_symbols(), which keeps the result. */
#pragma once

#include "symbolize/binary.h"

struct symbol *symbols_read(struct binary *binary);
const struct symbol *symbols_find(const struct symbol *symbols, uint64_t address);
