/* Debug files from the servers in DEBUGINFOD_URLS. With that unset, nothing is loaded or sent. */
#pragma once

#include "symbolize/binary.h"

/* Returns a descriptor of the debug file for a build id in hex, or -1. */
int debuginfod_fetch(const char *build_id, const struct binary_options *options);
