/* Source in the terminal, with the state of each line in the margin. */
#include "user/reports/formats.h"
#include "user/reports/words.h"

struct margin {
    const char *mark, *colour;
};

static struct margin margin_of(const struct covered_line *line)
{
    if (!line)
        return (struct margin){"", "2"};
    if (state_is_unobserved(line->state))
        return (struct margin){"?", "33"};
    return line->state == POINT_HIT ? (struct margin){"hit", "32"}
                                    : (struct margin){"MISS", "1;31"};
}

static void print_row(FILE *stream, bool in_colour, uint32_t number,
                      const struct covered_line *line, const char *text)
{
    struct margin margin = margin_of(line);
    SCOPED_MEMORY char *printable = source_line_printable(text);
    if (in_colour)
        fprintf(stream, "\033[%sm", margin.colour);
    fprintf(stream, "%6u %4s |%s%s%s\n", number, margin.mark, in_colour ? "\033[0m" : "",
            *printable ? " " : "", printable);
}

static void print_file(FILE *stream, bool in_colour, const struct covered_file *file)
{
    fprintf(stream, "%s%s: %s of lines (%s)\n", file->name, phrase_source(file).text,
            phrase_percent(file->line_tally).text, phrase_fraction(file->line_tally).text);
    SCOPED(source_deinit) struct source source = {0};
    source_reload(&source, file->location, file->status);
    const struct covered_line *line = file->lines.begin;
    for (uint32_t number = 1; number <= arrlenu(source.lines); number++) {
        bool has_code = line != file->lines.end && line->number == number;
        if (!file->change || ranges_contain(file->change->after.lines, number))
            print_row(stream, in_colour, number, has_code ? line : NULL, source.lines[number - 1]);
        line += has_code;
    }
    for (; line != file->lines.end; line++)
        print_row(stream, in_colour, line->number, line, "");
    fputc('\n', stream);
}

int write_source(FILE *stream, const struct coverage *coverage, struct error *error)
{
    (void)error;
    bool in_colour = isatty(fileno(stream)) && !getenv("NO_COLOR");
    array_each(file, coverage->files)
        if (tally_total(file->line_tally))
            print_file(stream, in_colour, file);
    fprintf(stream, "Total: %s of lines (%s), and %zu unobserved, marked \"?\".\n",
            phrase_percent(coverage->line_tally).text, phrase_fraction(coverage->line_tally).text,
            coverage->line_tally.unobserved);
    return 0;
}
