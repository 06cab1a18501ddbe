/*
 * The HTML report: one page that holds the JSON report, each source text, and the code that shows
 * them. No name from a recording becomes markup or the name of a file.
 */
#include <jansson.h>
#include <string.h>

#include "base/embed.h"
#include "user/reports/formats.h"
#include "user/reports/words.h"

enum {
    PIECE_SIZE = 1 << 16,
};

EMBED(report_page, "user/reports/html/page.html");
EMBED(report_style, "user/reports/html/report.css");
EMBED(report_widgets, "user/reports/html/widgets.js");
EMBED(report_tree, "user/reports/html/tree.js");
EMBED(report_source, "user/reports/html/source.js");
EMBED(report_main, "user/reports/html/main.js");

struct page {
    FILE *stream;
    FILE *data; /* for the JSON inside a script element */
};

/* Only "<" can end the element, and JSON has it only in strings, where it can be escaped. */
static ssize_t write_inert(void *stream, const char *text, size_t size)
{
    const char *end = text + size;
    for (const char *bracket; (bracket = memchr(text, '<', end - text)); text = bracket + 1) {
        fwrite_unlocked(text, 1, bracket - text, stream);
        fputs_unlocked("\\u003c", stream);
    }
    fwrite_unlocked(text, 1, end - text, stream);
    return size;
}

static void start_data(struct page page, const char *id)
{
    fprintf(page.stream, "<script type=\"application/json\" id=\"%s\">", id);
}

static void end_data(struct page page)
{
    fflush(page.data);
    fputs("</script>\n", page.stream);
}

static void write_string(struct page page, const char *text, size_t size)
{
    json_auto_t *string = json_stringn_nocheck(text, size);
    json_dumpf(string, page.data, JSON_ENCODE_ANY);
}

/* The printable text as an array of pieces, because a JSON value for each line costs far more. */
static void write_pieces(struct page page, char *const *lines)
{
    SCOPED_ARRAY char *piece = NULL;
    fputs("[\"\"", page.data);
    array_each(line, lines) {
        SCOPED_MEMORY char *printable = source_line_printable(*line);
        size_t length = strlen(printable);
        *(char *)mempcpy(arraddnptr(piece, length + 1), printable, length) = '\n';
        if (arrlenu(piece) >= PIECE_SIZE || line == &arrlast(lines)) {
            fputc(',', page.data);
            write_string(page, piece, arrlenu(piece));
            array_clear(piece);
        }
    }
    fputc(']', page.data);
}

/* Each text is an element of its own, so that the browser parses only those that are opened. */
static void write_text(struct page page, const struct covered_file *file, size_t index)
{
    SCOPED(source_deinit) struct source source = {0};
    if (!source_reload(&source, file->location, file->status))
        return;
    SCOPED_MEMORY char *id = string_format("text-%zu", index);
    start_data(page, id);
    write_pieces(page, source.lines);
    end_data(page);
}

int write_html(FILE *stream, const struct coverage *coverage, struct error *error)
{
    SCOPED_STREAM FILE *data =
        fopencookie(stream, "w", (cookie_io_functions_t){.write = write_inert});
    if (!data)
        return fail_errno(error, "cannot write the page");
    struct page page = {stream, data};
    const char *body = strstr(report_page, "</head>");
    const char *end = strstr(body, "</body>");
    fprintf(stream, "%.*s<style>\n%s</style>\n%.*s", (int)(body - report_page), report_page,
            report_style, (int)(end - body), body);
    start_data(page, "report");
    int status = write_json(data, coverage, error);
    end_data(page);
    struct phrase watched = phrase_watched(coverage->recording);
    start_data(page, "time-watched");
    write_string(page, watched.text, strlen(watched.text));
    end_data(page);
    array_each(file, coverage->files)
        write_text(page, file, file - coverage->files);
    fprintf(stream, "<script>\n%s%s%s%s</script>\n%s", report_widgets, report_tree, report_source,
            report_main, end);
    return status;
}
