/* Reads unified diffs, as diff -u, git diff and git format-patch write them. */
#include "user/reports/patch.h"

#include <string.h>

#include "base/file.h"
#include "base/invoker.h"
#include "base/text.h"
#include "user/reports/source.h"

struct parser {
    const char *path;
    char **lines;
    size_t next;
    struct {
        char *key;
        bool value;
    } * changed; /* the files so far */
    struct error *error;
};

/* Undoes git's C-style quoting, in place. */
static void unquote(char *name)
{
    static const char letters[] = "abtnvfr";
    char *to = name;
    for (const char *from = name + 1; *from && *from != '"'; from++) {
        if (*from != '\\' || !from[1]) {
            *to++ = *from;
        } else if (strspn(++from, "01234567") >= 3) {
            *to++ = (from[0] - '0') << 6 | (from[1] - '0') << 3 | (from[2] - '0');
            from += 2;
        } else {
            const char *letter = strchr(letters, *from);
            *to++ = letter ? '\a' + (letter - letters) : *from;
        }
    }
    *to = '\0';
}

static char *parse_name(const char *line)
{
    SCOPED_MEMORY char *name = string_copy(line + strlen("--- "));
    char *end = strchrnul(name, '\t');
    /* A name that really ends in a space has a tab after it. */
    while (!*end && end > name && end[-1] == ' ')
        *--end = '\0';
    if (*name == '"')
        unquote(name);
    else
        *end = '\0';
    return strcmp(name, "/dev/null") != 0 ? take(name, NULL) : NULL;
}

struct hunk_side {
    uint32_t line, left;
};

/* Parses "-12,3" or "+12", and returns what follows, or NULL. */
static const char *parse_side(const char *text, const char *prefix, struct hunk_side *side)
{
    if (!text || !text_starts_with(text, prefix))
        return NULL;
    char *end;
    unsigned long line = strtoul(text + strlen(prefix), &end, 10);
    unsigned long count = *end == ',' ? strtoul(end + 1, &end, 10) : 1;
    /* An empty side names the line before it. */
    *side = (struct hunk_side){line + (count == 0), count};
    return line < INT32_MAX && count < INT32_MAX ? end : NULL;
}

static int malformed(const struct parser *parser, const char *cause)
{
    return fail(parser->error, ERROR_BAD_INPUT, "%s, line %zu: %s; make it again with git diff",
                parser->path, parser->next, cause);
}

static bool advance(struct hunk_side *side)
{
    side->line++;
    return side->left-- > 0;
}

static int parse_hunk(struct parser *parser, const char *header, struct patch_file *file)
{
    struct hunk_side before, after;
    if (!parse_side(parse_side(header, "@@ -", &before), " +", &after))
        return malformed(parser, "this is not a hunk of a diff between two versions");
    if ((file->before.lines && before.line <= arrlast(file->before.lines).last) ||
        (file->after.lines && after.line <= arrlast(file->after.lines).last))
        return malformed(parser, "this hunk is out of order");
    for (char previous = ' '; before.left || after.left;) {
        if (parser->next == arrlenu(parser->lines))
            return malformed(parser, "the diff ends in the middle of a hunk");
        /* Editors and mail strip the space from an empty line of context. */
        char kind = *parser->lines[parser->next++] ?: ' ';
        if (kind == '\\')
            continue;
        if (kind == '-')
            ranges_add(&file->before.lines, before.line, before.line);
        if (kind == '+')
            ranges_add(&file->after.lines, after.line, after.line);
        if (kind == '+' && previous == ' ')
            arrput(file->insertions, before.line - 1);
        if (!strchr("+- ", kind) || (kind != '+' && !advance(&before)) ||
            (kind != '-' && !advance(&after)))
            return malformed(parser, "this line does not fit the counts at the head of its hunk");
        previous = kind;
    }
    return 0;
}

static bool is_new(struct parser *parser, char *path)
{
    if (shgeti(parser->changed, path) >= 0)
        return false;
    shput(parser->changed, path, true);
    return true;
}

static int parse(struct parser *parser, struct patch_file **patch)
{
    bool is_diff = false;
    bool is_blank = true;
    while (parser->next < arrlenu(parser->lines)) {
        const char *line = parser->lines[parser->next++];
        const char *following =
            parser->next < arrlenu(parser->lines) ? parser->lines[parser->next] : "";
        is_blank &= !*line;
        /* With bare carriage returns but a final newline, a whole diff would pass as one line. */
        is_diff |= text_starts_with(line, "diff --git ") && !strchr(line, '\r');
        if (text_starts_with(line, "--- ") && text_starts_with(following, "+++ ")) {
            struct patch_file file = {
                {parse_name(line), NULL}, {parse_name(following), NULL}, NULL};
            bool repeats = file.after.path && !is_new(parser, file.after.path);
            arrput(*patch, file);
            if (repeats)
                return malformed(parser, "this file is changed twice, so its line numbers differ");
        } else if (*patch && text_starts_with(line, "@@")) {
            if (parse_hunk(parser, line, &arrlast(*patch)))
                return -1;
        }
    }
    if (!*patch && !is_diff && !is_blank)
        return fail(parser->error, ERROR_BAD_INPUT,
                    "%s is not a unified diff; make one with git diff --no-color, or diff -u",
                    parser->path);
    return 0;
}

int patch_read(struct patch_file **patch, const char *path, struct error *error)
{
    /* A pipe that the shell made for <(git diff) is already open. */
    int inherited = strcmp(path, "-") == 0 || strcmp(path, "/dev/stdin") == 0 ? STDIN_FILENO : -1;
    if (text_starts_with(path, "/dev/fd/"))
        inherited = strtol(path + strlen("/dev/fd/"), NULL, 10);
    SCOPED_DESCRIPTOR int descriptor = inherited >= 0 ? dup(inherited) : invoker_open(path);
    SCOPED(source_deinit) struct source source = {0};
    if (descriptor < 0 || !source_read(&source, descriptor))
        return file_explain(path, SOURCE_SIZE_LIMIT, error);
    source_split(&source);
    struct parser parser = {.path = path, .lines = source.lines, .error = error};
    int status = parse(&parser, patch);
    shfree(parser.changed);
    return status;
}

void patch_free(struct patch_file **patch)
{
    array_each(file, *patch) {
        free(file->before.path);
        free(file->after.path);
        arrfree(file->before.lines);
        arrfree(file->after.lines);
        arrfree(file->insertions);
    }
    arrfree(*patch);
}
