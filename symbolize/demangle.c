/* Readable names, through libiberty. */
#include "symbolize/demangle.h"

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static char *demangle_with(const char *name, int options)
{
    char *title = NULL;
    if (text_starts_with(name, "_Z") || text_starts_with(name, "_R"))
        title = rust_demangle(name, DMGL_NO_OPTS);
    if (!title && text_starts_with(name, "_Z"))
        title = cplus_demangle_v3(name, options);
    if (!title && text_starts_with(name, "_D"))
        title = dlang_demangle(name, DMGL_NO_OPTS);
    return title ? title : string_copy(name);
}

char *demangle(const char *name)
{
    return demangle_with(name, DMGL_PARAMS | DMGL_ANSI | DMGL_RET_DROP);
}

char *demangle_without_parameters(const char *name)
{
    return demangle_with(name, DMGL_NO_OPTS);
}

static bool is_clone_suffix(const char *suffix)
{
    static const char *const kinds[] = {"cold", "part",   "isra",       "constprop",  "lto_priv",
                                        "llvm", "__uniq", "localalias", "specialized"};
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_starts_with(suffix, kinds[i])) {
            char next = suffix[strlen(kinds[i])];
            if (!next || next == '.')
                return true;
        }
    return false;
}

char *demangle_strip_clone(const char *name)
{
    char *copy = string_copy(name);
    for (char *dot = strchr(copy, '.'); dot; dot = strchr(dot + 1, '.'))
        if (dot > copy && is_clone_suffix(dot + 1)) {
            *dot = '\0';
            break;
        }
    return copy;
}

bool demangle_is_fragment(const char *name)
{
    const char *cold = strstr(name, ".cold");
    return (cold && is_clone_suffix(cold + 1)) || strstr(name, ".part.");
}
