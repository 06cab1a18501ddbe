/* Cobertura XML (coverage-04): a package for each folder, and a class for each file. */
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "user/reports/formats.h"
#include "user/reports/xml.h"

static void write_rates(struct xml *xml, struct tally lines, struct tally branches)
{
    xml_number(xml, "line-rate", tally_percent(lines) / 100);
    xml_number(xml, "branch-rate", tally_percent(branches) / 100);
    xml_number(xml, "complexity", 0);
}

static void write_line(struct xml *xml, const struct covered_line *line)
{
    if (state_is_unobserved(line->state))
        return;
    struct tally branches = edges_tally(line->edges);
    xml_start(xml, "line");
    xml_number(xml, "number", line->number);
    xml_count(xml, "hits", plain_count(line->state, line->count));
    xml_attribute(xml, "branch", tally_watched(branches) ? "true" : "false");
    if (tally_watched(branches)) {
        SCOPED_MEMORY char *share = string_format("%d%% (%zu/%zu)", (int)tally_percent(branches),
                                                  branches.hit, tally_watched(branches));
        xml_attribute(xml, "condition-coverage", share);
    }
    xml_end(xml);
}

/* A method's state is read off its lines, so its first line stands in where they would mislead. */
static void write_method(struct xml *xml, const struct coverage *coverage,
                         const struct covered_function *function)
{
    struct tally lines = {0}, branches = {0};
    owned_each(line, coverage, function) {
        if (line->file == function->file) {
            tally_count(&lines, line->state);
            tally_add(&branches, edges_tally(line->edges));
        }
    }
    bool hit = function->state == POINT_HIT;
    bool stands_in = !tally_watched(lines) || hit != (lines.hit > 0);
    xml_start(xml, "method");
    xml_attribute(xml, "name", function->title);
    xml_attribute(xml, "signature", function->name);
    write_rates(xml, stands_in ? (struct tally){.hit = hit} : lines,
                stands_in ? (struct tally){0} : branches);
    xml_start(xml, "lines");
    if (stands_in)
        write_line(xml, &(struct covered_line){.number = function->line,
                                               .state = function->state,
                                               .count = function->count});
    owned_each(line, coverage, function)
        if (!stands_in && line->file == function->file)
            write_line(xml, line);
    xml_end(xml);
    xml_end(xml);
}

static void write_class(struct xml *xml, const struct coverage *coverage,
                        const struct covered_file *file)
{
    xml_start(xml, "class");
    xml_attribute(xml, "name", file->name);
    xml_attribute(xml, "filename", file->name);
    write_rates(xml, file->line_tally, file->branch_tally);
    xml_start(xml, "methods");
    slice_each(function, file->functions)
        if (!state_is_unobserved(function->state))
            write_method(xml, coverage, function);
    xml_end(xml);
    xml_start(xml, "lines");
    slice_each(line, file->lines)
        write_line(xml, line);
    xml_end(xml);
    xml_end(xml);
}

struct package {
    char *key; /* the folder */
    const struct covered_file **files;
    struct tally lines, branches;
};

static struct package *list_packages(const struct coverage *coverage)
{
    struct package *packages = NULL;
    sh_new_arena(packages);
    array_each(file, coverage->files) {
        if (!file_has_watched_source(file))
            continue;
        const char *slash = strrchr(file->name, '/');
        SCOPED_MEMORY char *folder =
            slash ? string_format("%.*s", (int)(slash - file->name), file->name) : string_copy(".");
        if (shgeti(packages, folder) < 0)
            shputs(packages, (struct package){.key = folder});
        struct package *package = shgetp(packages, folder);
        arrput(package->files, file);
        tally_add(&package->lines, file->line_tally);
        tally_add(&package->branches, file->branch_tally);
    }
    return packages;
}

static void write_packages(struct xml *xml, const struct coverage *coverage)
{
    struct package *packages = list_packages(coverage);
    xml_start(xml, "packages");
    for (struct package *package = packages; package < packages + shlen(packages); package++) {
        xml_start(xml, "package");
        xml_attribute(xml, "name", package->key);
        write_rates(xml, package->lines, package->branches);
        xml_start(xml, "classes");
        array_each(file, package->files)
            write_class(xml, coverage, *file);
        xml_end(xml);
        xml_end(xml);
        arrfree(package->files);
    }
    xml_end(xml);
    shfree(packages);
}

int write_cobertura(FILE *stream, const struct coverage *coverage, struct error *error)
{
    struct xml *xml;
    if (xml_open(&xml, stream, "coverage", error))
        return -1;
    int64_t seconds = coverage->recording->ended / SECOND;
    write_rates(xml, coverage->line_tally, coverage->branch_tally);
    xml_number(xml, "lines-covered", coverage->line_tally.hit);
    xml_number(xml, "lines-valid", tally_watched(coverage->line_tally));
    xml_number(xml, "branches-covered", coverage->branch_tally.hit);
    xml_number(xml, "branches-valid", tally_watched(coverage->branch_tally));
    xml_attribute(xml, "version", "covtrace");
    xml_number(xml, "timestamp", seconds);
    SCOPED_MEMORY char *root = text_printable(*coverage->root ? coverage->root : "/");
    xml_start(xml, "sources");
    xml_element(xml, "source", root);
    xml_end(xml);
    write_packages(xml, coverage);
    return xml_close(xml, error);
}
