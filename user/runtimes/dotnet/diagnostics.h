/* A client for the diagnostics socket of a .NET process. Each command takes a connection. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/reader.h"

/* The set in the upper half, and the id in the lower. */
enum diagnostics_command {
    DIAGNOSTICS_STOP_TRACING = 0x0201,
    DIAGNOSTICS_COLLECT_TRACING = 0x0203,
    DIAGNOSTICS_ATTACH_PROFILER = 0x0301,
    DIAGNOSTICS_PROCESS_INFO = 0x0404,
};

struct diagnostics {
    pid_t pid;
    int root;
    char *environment;
    size_t environment_size;
    const char *folder;    /* the process's temporary folder, as it sees it */
    char *path;            /* of the socket */
    int64_t patient_until; /* a runtime that is starting may not be listening yet */
};

struct diagnostics_reply {
    uint32_t failure; /* an HRESULT, or 0 */
    uint16_t size;
    uint8_t payload[UINT16_MAX];
};

int diagnostics_init(struct diagnostics *client, pid_t pid, struct error *error);
void diagnostics_deinit(struct diagnostics *client);

/* The value of a variable that the process started with, or "". */
const char *diagnostics_variable(const struct diagnostics *client, const char *prefix,
                                 const char *name);

/* Whether the process started with DOTNET_`setting`=0. */
bool diagnostics_is_off(const struct diagnostics *client, const char *setting);

/* A payload is an stb_ds array. */
void payload_put(uint8_t **payload, uint64_t number, size_t size);
void payload_put_bytes(uint8_t **payload, const void *bytes, size_t size);
void payload_put_text(uint8_t **payload, const char *text);

/* Returns the connection, on which a trace goes on. The runtime's refusal is in the reply. */
int diagnostics_call(const struct diagnostics *client, enum diagnostics_command command,
                     const uint8_t *payload, struct diagnostics_reply *reply, int64_t deadline,
                     struct error *error);
