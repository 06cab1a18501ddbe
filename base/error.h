/* Failures as values: a kind that a program can act on, and one message for a person. */
#pragma once

enum error_kind {
    ERROR_NONE,
    ERROR_USAGE,
    ERROR_NO_PROCESS,
    ERROR_NOT_PERMITTED,
    ERROR_KERNEL_TOO_OLD,
    ERROR_NOTHING_TO_TRACE,
    ERROR_ALREADY_TRACED,
    ERROR_INCOMPATIBLE_VERSION,
    ERROR_TIMED_OUT,
    ERROR_BAD_INPUT,
    ERROR_TOO_LARGE,
    ERROR_SYSTEM,
};

/* The message names the object, the cause and the remedy, and ends without a full stop. */
struct error {
    enum error_kind kind;
    char message[1024];
};

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Appends the text of errno to the message, and derives the kind from errno. */
void error_format_errno(struct error *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Both fill in `error` and are -1, which is how a function that takes a struct error fails. */
#define fail(error, kind, ...) (error_format(error, kind, __VA_ARGS__), -1)
#define fail_errno(error, ...) (error_format_errno(error, __VA_ARGS__), -1)
