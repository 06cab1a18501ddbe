/* What this kernel and these privileges allow, found out by trying. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "maps/protocol.h"

/* BPF_TRACE_UPROBE_MULTI, which the headers of libbpf 1.1 and Linux 6.1 lack. */
#define ATTACH_UPROBE_MULTI 48

/* The enum kernel_feature bits that hold. */
uint32_t features_detect(void);

/* Whether this process has CAP_SYS_PTRACE. */
bool features_may_trace_anyone(void);

/* A private mount of tracefs, so that none is needed in the file tree. Fails with errno. */
int tracefs_open(void);

struct uprobe_multi {
    int program;
    const char *path;
    const uint64_t *offsets, *cookies;
    size_t count;
    pid_t pid; /* 0 for every process */
};

/* Returns the link. Fails with errno. */
int uprobe_multi_create(const struct uprobe_multi *probes);
