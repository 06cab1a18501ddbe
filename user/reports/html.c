/*
 * The HTML report: one page that holds the JSON report, each source text, and the code that shows
 * them. No name from a recording becomes markup or the name of a file.
 */
#include <string.h>

#include "base/embed.h"
#include "user/reports/formats.h"
#include "user/reports/json.h"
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

/* Only "<" can end a script element, and in JSON it occurs only in strings, where it can be
 * escaped. */
static int write_inert(const char *text, size_t size, void *stream)
{
    const char *end = text + size;
    for (const char *bracket; (bracket = memchr(text, '<', end - text)); text = bracket + 1) {
        fwrite_unlocked(text, 1, bracket - text, stream);
        fputs_unlocked("\\u003c", stream);
    }
    fwrite_unlocked(text, 1, end - text, stream);
    return 0;
}

/* Consumes `value`. */
static int write_data(FILE *stream, const char *id, json_t *value)
{
    fprintf(stream, "<script type=\"application/json\" id=\"%s\">", id);
    int status = json_dump_callback(value, write_inert, stream, JSON_COMPACT);
    fputs("</script>\n", stream);
    json_decref(value);
    return status;
}

/* The printable text in pieces, because a JSON value for each line costs far more. */
static json_t *json_pieces(char *const *lines)
{
    json_t *pieces = json_array();
    SCOPED_ARRAY char *piece = NULL;
    array_each(line, lines) {
        SCOPED_MEMORY char *printable = source_line_printable(*line);
        size_t length = strlen(printable);
        *(char *)mempcpy(arraddnptr(piece, length + 1), printable, length) = '\n';
        if (arrlenu(piece) >= PIECE_SIZE || line == &arrlast(lines)) {
            json_array_append_new(pieces, json_stringn_nocheck(piece, arrlenu(piece)));
            arrdeln(piece, 0, arrlenu(piece));
        }
    }
    return pieces;
}

/* Each text is an element of its own, so that the browser parses only those that are opened. */
static int write_text(FILE *stream, const struct covered_file *file, size_t index)
{
    SCOPED(source_deinit) struct source source = {0};
    if (!source_reload(&source, file->location, file->status))
        return 0;
    SCOPED_MEMORY char *id = string_format("text-%zu", index);
    return write_data(stream, id, json_pieces(source.lines));
}

int write_html(FILE *stream, const struct coverage *coverage, struct error *error)
{
    const char *body = strstr(report_page, "</head>");
    const char *end = strstr(body, "</body>");
    fprintf(stream, "%.*s<style>\n%s</style>\n%.*s", (int)(body - report_page), report_page,
            report_style, (int)(end - body), body);
    json_t *report = json_of_coverage(coverage);
    json_object_set_new(report, "watched", json_string(phrase_watched(coverage->recording).text));
    int status = write_data(stream, "report", report);
    array_each(file, coverage->files)
        status |= write_text(stream, file, file - coverage->files);
    fprintf(stream, "<script>\n%s%s%s%s</script>\n%s", report_widgets, report_tree, report_source,
            report_main, end);
    return status ? fail(error, ERROR_SYSTEM, "jansson could not encode the report") : 0;
}
