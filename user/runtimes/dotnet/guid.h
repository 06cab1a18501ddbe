/* What the recorder and the CoreCLR agent agree on for an attach. */
#pragma once

#include <stdint.h>

struct guid {
    uint32_t first;
    uint16_t second, third;
    uint8_t rest[8];
};

#define AGENT_CLASS_TEXT "{3F9C52D1-6B7E-4A08-9D35-C0F7A1CE8B64}"
#define AGENT_CLASS                                                                                \
    ((struct guid){0x3f9c52d1, 0x6b7e, 0x4a08, {0x9d, 0x35, 0xc0, 0xf7, 0xa1, 0xce, 0x8b, 0x64}})

/* The client data of an attach is MANAGED_VERSION, in 32 bits. The agent refuses with these. */
#define AGENT_VERSION_MISMATCH 0x8007051aU
#define AGENT_CANNOT_REWRITE 0x80004001U
