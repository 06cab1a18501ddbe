/* What the exception tables tell of a binary's code: where functions lie and where throws land. */
#pragma once

#include "symbolize/binary.h"

struct exception_frame {
    uint64_t address, size;
    bool is_signal_return;
};

/* All are stb_ds arrays in no order. Corrupt entries are left out. */
struct exceptions {
    struct exception_frame *frames;
    uint64_t *landing_pads;
    struct exception_frame *guarded; /* the ranges of code whose exceptions land there */
};

void exceptions_init(struct exceptions *exceptions, const struct binary *binary);
void exceptions_deinit(struct exceptions *exceptions);
