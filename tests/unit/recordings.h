/* Made-up recordings for the tests of the store and the reports. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>

#include "user/reports/formats.h"
#include "user/store/store.h"

#undef fail
#include <cmocka.h>

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define UNUSED_STATE void **state __attribute__((unused))

/* Adds a module at line level with one file, whose checksum is `checksum` repeated, or none for 0.
 */
struct recorded_module *add_module(struct recording *recording, const char *identity,
                                   const char *source, uint8_t checksum);

/* Adds a method of the first file and a scope for it, and returns the scope. */
uint32_t add_method(struct recorded_module *module, const char *name, uint32_t line,
                    uint32_t parent);

/* Adds a point of four bytes in the first file. */
void add_point(struct recorded_module *module, uint32_t address, uint32_t scope, uint32_t line,
               enum point_state state);

/* Adds an edge to the last point. Path 0 starts a branch. */
void add_edge(struct recorded_module *module, uint32_t path, uint32_t target,
              enum point_state state);

/* The same seed gives the same recording, of a few builds with a few filters, levels and options.
 */
struct recording random_recording(unsigned seed);

/* A path for a file that is removed when the test program ends. */
const char *scratch_path(void);

/* Replaces a recording by what the store gives back for it. */
void pass_through_store(struct recording *recording);

/* Consumes both. The result has been through the store, as after covtrace merge. */
struct recording merged(struct recording one, struct recording other);

/* The text of a report, which the caller frees. `options` may be NULL. */
char *report_text(const struct recording *recording, format_writer *write,
                  const struct coverage_options *options);
