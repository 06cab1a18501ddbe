/* Paths as text. */
#include "base/paths.h"

#include <stdbool.h>
#include <string.h>

#include "base/memory.h"

/* Works in place: the result is never longer than what has been read. */
static void normalise(char *path)
{
    bool is_absolute = *path == '/';
    char *start = path + is_absolute, *end = start;
    size_t depth = 0;
    for (const char *part = start; *part;) {
        size_t length = strcspn(part, "/");
        const char *next = part + length + (part[length] == '/');
        bool is_parent = length == 2 && part[0] == '.' && part[1] == '.';
        if (is_parent && depth) {
            end = memrchr(start, '/', end - start) ?: start;
            depth--;
        } else if (length && !(length == 1 && *part == '.') && !(is_parent && is_absolute)) {
            if (end > start)
                *end++ = '/';
            end = (char *)memmove(end, part, length) + length;
            depth += !is_parent;
        }
        part = next;
    }
    *end = '\0';
}

char *path_join(const char *folder, const char *path)
{
    char *joined =
        *path == '/' || !*folder ? string_copy(path) : string_format("%s/%s", folder, path);
    normalise(joined);
    return joined;
}
