/* Tokens and headers from files. */
#include "user/agent/secrets.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
    FILE_LIMIT = 16 << 10,
    SHORTEST_TOKEN = 16,
};

static int split_lines(char ***lines, const char *text, const char *source, struct error *error)
{
    *lines = NULL;
    if (text_starts_with(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    for (const char *at = text; *at; at++)
        if ((*at < ' ' || *at > '~') && !strchr("\t\r\n", *at))
            return fail(error, ERROR_BAD_INPUT, "%s is not plain ASCII text; save it as such",
                        source);
    while (*(text += strspn(text, " \t\r\n"))) {
        int length = (int)strcspn(text, "\r\n");
        while (isspace(text[length - 1]))
            length--;
        arrput(*lines, string_format("%.*s", length, text));
        text += length;
    }
    return 0;
}

static int read_text(char **text, const char *path, struct error *error)
{
    size_t size = 0;
    SCOPED_DESCRIPTOR int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    *text = descriptor < 0 ? NULL : file_read(descriptor, FILE_LIMIT, &size);
    if (!*text)
        return fail_errno(error, "cannot read %s", path);
    if (strlen(*text) != size)
        return fail(error, ERROR_BAD_INPUT, "%s is UTF-16 or binary; save it as plain ASCII text",
                    path);
    return 0;
}

int secrets_read_lines(char ***lines, const char *path, struct error *error)
{
    SCOPED_MEMORY char *text = NULL;
    return read_text(&text, path, error) ?: split_lines(lines, text, path, error);
}

int secrets_parse_token(char **token, const char *text, const char *source, struct error *error)
{
    char **lines;
    if (split_lines(&lines, text, source, error))
        return -1;
    bool is_one =
        arrlenu(lines) == 1 && !strpbrk(*lines, " \t") && strlen(*lines) >= SHORTEST_TOKEN;
    *token = is_one ? string_copy(*lines) : NULL;
    strings_free(lines);
    if (is_one)
        return 0;
    return fail(error, ERROR_BAD_INPUT,
                "%s must hold a token of at least %d characters and nothing else; make one with "
                "openssl rand -hex 32",
                source, SHORTEST_TOKEN);
}

int secrets_read_token(char **token, const char *path, struct error *error)
{
    SCOPED_MEMORY char *text = NULL;
    return read_text(&text, path, error) ?: secrets_parse_token(token, text, path, error);
}
