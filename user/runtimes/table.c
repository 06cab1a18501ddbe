/* The runtimes, and how to recognise them. */
#include <fnmatch.h>
#include <string.h>

#include "base/memory.h"
#include "user/runtimes/runtime.h"

enum {
    HOST_HEAD_SIZE = 192 << 10,
};

const struct managed_runtime *const managed_runtimes[] = {&dotnet_runtime, &mono_runtime, NULL};

static bool matches(const char *const *globs, const char *path)
{
    for (; *globs; globs++)
        if (fnmatch(*globs, strchr(*globs, '/') ? path : basename(path), 0) == 0)
            return true;
    return false;
}

const struct managed_runtime *runtime_of_host(int program)
{
    SCOPED_MEMORY char *head = memory_resize(NULL, HOST_HEAD_SIZE);
    ssize_t size = pread(program, head, HOST_HEAD_SIZE, 0);
    for (const struct managed_runtime *const *row = managed_runtimes; *row && size > 0; row++)
        for (const char *const *sign = (*row)->host_signs; *sign; sign++)
            if (memmem(head, size, *sign, strlen(*sign) + 1))
                return *row;
    return NULL;
}

const struct managed_runtime *runtime_of_file(const char *path)
{
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        if (matches((*row)->mapped_signs, path))
            return *row;
    return NULL;
}

const struct managed_runtime *runtime_of_mappings(const struct mapping *mappings)
{
    const struct managed_runtime *runtime = NULL;
    for (size_t index = 0; index < arrlenu(mappings) && !runtime; index++)
        runtime = mappings[index].executable ? runtime_of_file(mappings[index].path) : NULL;
    return runtime;
}

bool runtime_owns_file(const char *path)
{
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        if (matches((*row)->own_files, path))
            return true;
    return false;
}

bool runtime_owns_assembly(const char *path)
{
    for (const struct managed_runtime *const *row = managed_runtimes; *row; row++)
        if (matches((*row)->frameworks, path))
            return true;
    return false;
}

bool runtime_names_assembly(const char *name)
{
    return matches((const char *const[]){"*.dll", "*.exe", NULL}, name);
}
