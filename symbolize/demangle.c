/* Readable names, through libiberty. */
#include "symbolize/demangle.h"

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

/* Back references let a short name stand for an endless one, so the output is bounded. */
#define TITLE_LIMIT 32768
#define D_REFERENCE_LIMIT 12

struct title {
    char text[TITLE_LIMIT];
    size_t length;
    jmp_buf overflow;
};

typedef int demangler(const char *name, int options, demangle_callbackref append, void *title);

static void append(const char *text, size_t length, void *context)
{
    struct title *title = context;
    if (length >= TITLE_LIMIT - title->length)
        longjmp(title->overflow, 1);
    memcpy(title->text + title->length, text, length);
    title->length += length;
}

static char *run_demangler(demangler *run, const char *name, int options)
{
    struct title title;
    title.length = 0;
    if (setjmp(title.overflow))
        return NULL;
    if (!run(name, options, append, &title))
        return NULL;
    title.text[title.length] = '\0';
    return string_copy(title.text);
}

/* D's demangler cannot be stopped, so its back references, which start with Q, are counted. */
static bool is_modest_d_name(const char *name)
{
    size_t references = 0;
    for (const char *at = name; *at; at++)
        references += *at == 'Q';
    return text_starts_with(name, "_D") && references <= D_REFERENCE_LIMIT;
}

static char *demangle_with(const char *name, int options)
{
    char *title = NULL;
    if (text_starts_with(name, "_Z") || text_starts_with(name, "_R"))
        title = run_demangler(rust_demangle_callback, name, DMGL_NO_OPTS);
    if (!title && text_starts_with(name, "_Z"))
        title = run_demangler(cplus_demangle_v3_callback, name, options);
    if (!title && is_modest_d_name(name))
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
