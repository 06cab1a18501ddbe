/* Names for the code that one process's runtime has made, from a perf map or from .NET itself. */
#pragma once

#include "symbolize/perf_map.h"
#include "symbolize/process.h"

struct generated_code {
    pid_t pid;
    struct perf_map map;
    struct live_names *live;  /* NULL unless it is .NET */
    struct mapping *mappings; /* as last read */
    int64_t renewed;
    bool is_map_fresh, are_mappings_fresh;
    bool was_needed, has_nameless;
};

struct generated_code *generated_open(pid_t pid);
void generated_close(struct generated_code *code);

/* What is on disk and in /proc is read again when it is next needed. */
void generated_age(struct generated_code *code);

/* Asks the runtime for the names that it gives only on request, if any have been missed. */
void generated_catch_up(struct generated_code *code, bool is_last);

/* The address of precompiled code in an assembly; 0 if the process does not map it. */
uint64_t generated_locate(struct generated_code *code, const char *path, uint64_t offset);

/* A copy, or NULL. */
char *generated_find(struct generated_code *code, uint64_t address);
