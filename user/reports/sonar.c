/* SonarQube's generic coverage XML, which has lines and their branches, but no counts. */
#include "user/reports/formats.h"
#include "user/reports/xml.h"

int write_sonar(FILE *stream, const struct coverage *coverage, struct error *error)
{
    struct xml *xml;
    if (xml_open(&xml, stream, "coverage", error))
        return -1;
    xml_number(xml, "version", 1);
    array_each(file, coverage->files) {
        if (!tally_watched(file->line_tally))
            continue;
        xml_start(xml, "file");
        xml_attribute(xml, "path", file->name);
        slice_each(line, file->lines) {
            if (state_is_unobserved(line->state))
                continue;
            xml_start(xml, "lineToCover");
            xml_number(xml, "lineNumber", line->number);
            xml_attribute(xml, "covered", line->state == POINT_HIT ? "true" : "false");
            struct tally branches = edges_tally(line->edges);
            if (tally_watched(branches)) {
                xml_number(xml, "branchesToCover", tally_watched(branches));
                xml_number(xml, "coveredBranches", branches.hit);
            }
            xml_end(xml);
        }
        xml_end(xml);
    }
    return xml_close(xml, error);
}
