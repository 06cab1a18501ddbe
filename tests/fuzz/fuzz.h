/* What the libFuzzer targets share. Each target is one NAME_fuzzer.c, and has seeds in seeds.py. */
#pragma once

#include <assert.h>
#include <string.h>

#include "base/memory.h"
#include "base/reader.h"
#include "symbolize/binary.h"
#include "symbolize/layout.h"

struct coverage;
struct line_range;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A descriptor of a file in memory that holds the bytes. */
int fuzz_file(const uint8_t *data, size_t size);

/* Takes the next part from an input whose parts are separated by FUZZ_SEPARATOR. */
#define FUZZ_SEPARATOR "\n~~~\n"
struct reader fuzz_part(struct reader *input);

/* Takes whatever is written to it. */
FILE *fuzz_sink(void);

/* Opens the bytes as a program, or returns NULL. */
struct binary *fuzz_binary(const uint8_t *data, size_t size);

/* Asserts that every index is in range, and that the points ascend. */
void fuzz_check_layout(const struct layout *layout);

/* Asserts that they ascend, and do not overlap. */
void fuzz_check_ranges(const struct line_range *ranges);

/* Writes every format. The files of the view are treated as missing, so none is opened. */
void fuzz_write_reports(struct coverage *coverage);
