/* The names of the kernel's functions. */
#pragma once

#include <stdio.h>

#include "symbolize/name_table.h"

/* Adds the functions of a listing like /proc/kallsyms. It adds none if addresses are hidden. */
void kernel_names_read(struct name_table *table, FILE *listing);
