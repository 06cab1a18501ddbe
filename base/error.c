/* Failures as values. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_format(struct error *error, enum error_kind kind, const char *format, ...)
{
    /* A caller may quote the previous message, so the new one is built beside it. */
    struct error next = {.kind = kind};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(next.message, sizeof(next.message), format, arguments);
    va_end(arguments);
    *error = next;
}

void error_format_errno(struct error *error, const char *format, ...)
{
    int number = errno;
    char object[sizeof(error->message)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(object, sizeof(object), format, arguments);
    va_end(arguments);

    enum error_kind kind = ERROR_SYSTEM;
    if (number == EPERM || number == EACCES)
        kind = ERROR_NOT_PERMITTED;
    else if (number == ESRCH)
        kind = ERROR_NO_PROCESS;
    else if (number == ETIMEDOUT)
        kind = ERROR_TIMED_OUT;
    error_format(error, kind, "%s: %s", object, strerror(number));
}
