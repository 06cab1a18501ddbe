/* Reading recordings for the commands that work on them. Lists of paths end with NULL. */
#pragma once

#include "user/reports/caveats.h"

/*
 * Reads and merges the files, one at a time, and says which are unfinished or superseded. The
 * caller deinitialises `recording`, on failure too.
 */
int inputs_read(struct recording *recording, char *const *paths, struct error *error);

/* Fails if writing to `output` would destroy one of the recordings. */
int inputs_protect(char *const *paths, const char *output, struct error *error);

/* Shows an stb_ds array of sentences, and frees it. */
void inputs_say_all(char **sentences);

/* Parses --path-map into an stb_ds array of char *. */
int inputs_path_map(const char *text, void *value, struct error *error);

/* The rows and the help for the options that find sources, given a struct coverage_options. */
#define INPUTS_SOURCE_OPTIONS(options)                                                             \
    {"source-root", 0, cli_text, &(options).source_root},                                          \
    {                                                                                              \
        "path-map", 0, inputs_path_map, &(options).path_maps                                       \
    }

#define INPUTS_SOURCE_HELP                                                                         \
    "Where the sources are:\n"                                                                     \
    "  --source-root DIR   the top of the repository: moved files are looked for below it,\n"      \
    "                      and names are relative to it\n"                                         \
    "  --path-map OLD=NEW  read the recorded folder OLD as NEW; can repeat\n"
