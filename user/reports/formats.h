/* The output formats. Each is one file, and one row of the table in formats.c. */
#pragma once

#include "user/reports/coverage.h"

typedef int format_writer(FILE *stream, const struct coverage *coverage, struct error *error);

enum format_needs {
    FORMAT_NEEDS_FILES = 1, /* it has no place for functions without a source file */
    FORMAT_NEEDS_LINES = 2,
    FORMAT_NEEDS_WATCHED = 4, /* it has no place for what is unobserved */
    FORMAT_NEEDS_TESTS = 8,
};

struct format {
    const char *name;
    format_writer *write;
    unsigned needs;   /* enum format_needs bits */
    const char *page; /* for a page, where it goes without -o; NULL for standard output */
};

/* Fails with the list of names. */
int format_find(const struct format **format, const char *name, struct error *error);

/* Fails, rather than write a report with nothing in it. */
int format_check(const struct format *format, const struct coverage *coverage, struct error *error);

format_writer write_table, write_functions, write_source, write_never_run, write_tests, write_html,
    write_markdown, write_json, write_lcov, write_cobertura, write_opencover, write_sonar,
    write_drcov;
