/* The files that the kernel side has numbered: opens each, and stores its unwind table. */
#pragma once

#include "symbolize/source_lookup.h"
#include "user/profiler/sampler.h"

/* Once catalog_find() has returned a file, its binary is for the exporter's thread alone. */
struct catalog_file {
    char *path;
    struct binary *binary; /* NULL if it could not be opened, or has been overwritten */
    struct source_lookup *sources;
    bool is_executable; /* of the chosen process */
};

struct catalog;

struct catalog *catalog_open(struct sampler *sampler, const struct profiler_options *options);
void catalog_close(struct catalog *catalog);

/* Loads what the chosen process and its descendants run, or what the command is about to. */
void catalog_load_target(struct catalog *catalog);

void catalog_load_process(struct catalog *catalog, pid_t pid);
void catalog_load_file(struct catalog *catalog, int file, int root, const char *path);

/* Looks for a file at which a walk stopped. One that stays out of reach is given up. */
void catalog_load_wanted(struct catalog *catalog, uint32_t number, pid_t pid);

/* For the exporter's thread. The file lasts until catalog_evict(); NULL for an unknown number. */
struct catalog_file *catalog_find(struct catalog *catalog, uint32_t number);

/* For the exporter's thread. Closes the files that no sample has touched since `moment`. */
void catalog_evict(struct catalog *catalog, int64_t moment);
