/* Text from targets and users. */
#include "base/text.h"

#include <fnmatch.h>
#include <locale.h>
#include <pthread.h>
#include <string.h>
#include <wchar.h>

#include "base/memory.h"

static bool is_plain_ascii(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return !*text;
}

/* Loaded once and kept, as loading it takes far longer than cleaning a line. */
static locale_t utf8;

static void load_utf8(void)
{
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

char *text_printable(const char *text)
{
    char *copy = string_copy(text);
    if (is_plain_ascii(copy))
        return copy;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_utf8);
    locale_t previous = uselocale(utf8);
    for (char *at = copy, *end = copy + strlen(copy); at < end;) {
        wchar_t character = 0;
        ssize_t length = mbrtowc(&character, at, end - at, &(mbstate_t){0});
        if (length > 0 && wcwidth(character) >= 0)
            at += length;
        else
            *at++ = '?';
    }
    uselocale(previous);
    return copy;
}

bool text_matches_any(char *const *globs, const char *text)
{
    array_each(glob, globs)
        if (fnmatch(*glob, text, 0) == 0)
            return true;
    return false;
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}
