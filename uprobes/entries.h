/* Finds the site in a function that runs once for each call. */
#pragma once

#include "uprobes/code.h"

/* 0 if there is none: the function starts with a loop, or with nothing that is safe to probe. */
uint32_t entry_site(const struct code *code, const struct extent *extent, bool is_go);
