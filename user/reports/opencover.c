/* OpenCover XML: a class for each file, a point for each line and edge, and tracked tests. */
#include <string.h>

#include "base/text.h"
#include "user/reports/formats.h"
#include "user/reports/span_index.h"
#include "user/reports/xml.h"

struct session {
    struct xml *xml;
    const struct coverage *coverage;
    struct span_index spans;
    size_t *file_ids; /* for each file, its uid in the current module, or 0 */
    size_t last_file_id, last_point_id;
};

/* An stb_ds array of functions in the order of the view, or a part of one. */
struct functions {
    const struct covered_function **begin, **end;
};

static void write_summary(struct xml *xml, struct functions functions)
{
    struct tally lines = {0}, branches = {0}, methods = {0};
    size_t classes = 0, visited_classes = 0;
    uint32_t last_file = LAYOUT_NONE, last_visited_file = LAYOUT_NONE;
    slice_each(at, functions) {
        const struct covered_function *function = *at;
        tally_add(&lines, function->lines);
        tally_add(&branches, function->branches);
        tally_count(&methods, function->state);
        classes += take(last_file, function->file) != function->file;
        if (function->state == POINT_HIT)
            visited_classes += take(last_visited_file, function->file) != function->file;
    }
    xml_start(xml, "Summary");
    xml_number(xml, "numSequencePoints", tally_watched(lines));
    xml_number(xml, "visitedSequencePoints", lines.hit);
    xml_number(xml, "numBranchPoints", tally_watched(branches));
    xml_number(xml, "visitedBranchPoints", branches.hit);
    xml_number(xml, "sequenceCoverage", tally_percent(lines));
    xml_number(xml, "branchCoverage", tally_percent(branches));
    xml_number(xml, "maxCyclomaticComplexity", 0);
    xml_number(xml, "minCyclomaticComplexity", 0);
    xml_number(xml, "visitedClasses", visited_classes);
    xml_number(xml, "numClasses", classes);
    xml_number(xml, "visitedMethods", methods.hit);
    xml_number(xml, "numMethods", tally_watched(methods));
    xml_end(xml);
}

static void start_point(struct session *session, const char *element, uint64_t count,
                        size_t ordinal, size_t offset)
{
    xml_start(session->xml, element);
    xml_count(session->xml, "vc", count);
    xml_number(session->xml, "uspid", ++session->last_point_id);
    xml_number(session->xml, "ordinal", ordinal);
    xml_number(session->xml, "offset", offset);
}

static void end_point(struct session *session, struct span_credit *const *credits, uint32_t item)
{
    struct xml *xml = session->xml;
    SCOPED_ARRAY uint32_t *tests = span_index_tests_of(&session->spans, credits, item);
    if (tests) {
        xml_start(xml, "TrackedMethodRefs");
        array_each(test, tests) {
            xml_start(xml, "TrackedMethodRef");
            xml_number(xml, "uid", *test + 1);
            xml_number(xml, "vc", 1);
            xml_end(xml);
        }
        xml_end(xml);
    }
    xml_end(xml);
}

/* Offsets are made up: each line takes one, and so does each of its edges. */
static size_t offset_after(const struct covered_line *line, size_t offset)
{
    return offset + 1 + (line->edges.end - line->edges.begin);
}

static void write_branch_points(struct session *session, const struct covered_function *function)
{
    struct xml *xml = session->xml;
    size_t ordinal = 0, offset = 0;
    xml_start(xml, "BranchPoints");
    owned_each(line, session->coverage, function) {
        slice_each(edge, line->edges) {
            if (state_is_unobserved(edge->state))
                continue;
            size_t place = offset + 1 + (edge - line->edges.begin);
            start_point(session, "BranchPoint", plain_count(edge->state, edge->count), ordinal++,
                        place - edge->path);
            xml_number(xml, "sl", line->number);
            xml_number(xml, "path", edge->path);
            xml_number(xml, "offsetend", place + 1);
            xml_number(xml, "fileid", session->file_ids[line->file]);
            xml_end(xml);
        }
        offset = offset_after(line, offset);
    }
    xml_end(xml);
}

static void write_points(struct session *session, const struct covered_function *function)
{
    const struct coverage *coverage = session->coverage;
    struct xml *xml = session->xml;
    size_t ordinal = 0, next = 0;
    xml_start(xml, "SequencePoints");
    owned_each(line, coverage, function) {
        size_t offset = take(next, offset_after(line, next));
        if (state_is_unobserved(line->state))
            continue;
        start_point(session, "SequencePoint", plain_count(line->state, line->count), ordinal++,
                    offset);
        xml_number(xml, "sl", line->number);
        xml_number(xml, "sc", 1);
        xml_number(xml, "el", line->number);
        xml_number(xml, "ec", 2);
        xml_number(xml, "bec", tally_watched(edges_tally(line->edges)));
        xml_number(xml, "bev", edges_tally(line->edges).hit);
        xml_number(xml, "fileid", session->file_ids[line->file]);
        end_point(session, session->spans.lines, line - coverage->lines);
    }
    xml_end(xml);
    write_branch_points(session, function);
    if (!state_is_unobserved(function->state)) {
        start_point(session, "MethodPoint", plain_count(function->state, function->count), 0, 0);
        end_point(session, session->spans.functions, function - coverage->functions);
    }
}

/* An unobserved function is there only for its watched lines, and has no state of its own. */
static void write_method(struct session *session, const char *class,
                         const struct covered_function *function)
{
    struct xml *xml = session->xml;
    xml_start(xml, "Method");
    if (!state_is_unobserved(function->state))
        xml_attribute(xml, "visited", function->state == POINT_HIT ? "true" : "false");
    xml_number(xml, "cyclomaticComplexity", 0);
    xml_number(xml, "sequenceCoverage", tally_percent(function->lines));
    xml_number(xml, "branchCoverage", tally_percent(function->branches));
    write_summary(xml, (struct functions){&function, &function + 1});
    SCOPED_MEMORY char *token = string_format("%td", function - session->coverage->functions + 1);
    xml_element(xml, "MetadataToken", token);
    SCOPED_MEMORY char *name =
        string_format("%s::%s%s", class, function->title, strchr(function->title, '(') ? "" : "()");
    xml_element(xml, "Name", name);
    if (session->file_ids[function->file]) {
        xml_start(xml, "FileRef");
        xml_number(xml, "uid", session->file_ids[function->file]);
        xml_end(xml);
    }
    write_points(session, function);
    xml_end(xml);
}

static void write_class(struct session *session, struct functions functions)
{
    /* ReportGenerator drops a class with "<" in its name, and cuts a name at "/". */
    const char *path = session->coverage->files[(*functions.begin)->file].name;
    SCOPED_MEMORY char *name = string_copy(path + (*path == '/'));
    for (char *at = name; (at = strpbrk(at, "</"));)
        *at = *at == '/' ? '.' : '_';
    xml_start(session->xml, "Class");
    write_summary(session->xml, functions);
    xml_element(session->xml, "FullName", name);
    xml_start(session->xml, "Methods");
    slice_each(function, functions)
        write_method(session, name, *function);
    xml_end(session->xml);
    xml_end(session->xml);
}

static void declare_file(struct session *session, uint32_t index)
{
    const struct covered_file *file = &session->coverage->files[index];
    if (session->file_ids[index] || file->is_module)
        return;
    session->file_ids[index] = ++session->last_file_id;
    xml_start(session->xml, "File");
    xml_number(session->xml, "uid", session->last_file_id);
    xml_attribute(session->xml, "fullPath", file->path);
    xml_end(session->xml);
}

static void write_files(struct session *session, struct functions functions)
{
    memset(session->file_ids, 0, arrlenu(session->coverage->files) * sizeof(*session->file_ids));
    xml_start(session->xml, "Files");
    slice_each(function, functions) {
        declare_file(session, (*function)->file);
        owned_each(line, session->coverage, *function)
            declare_file(session, line->file);
    }
    xml_end(session->xml);
}

static void write_tracked_methods(struct session *session)
{
    xml_start(session->xml, "TrackedMethods");
    for (size_t test = 0; test < arrlenu(session->spans.names); test++) {
        xml_start(session->xml, "TrackedMethod");
        xml_number(session->xml, "uid", test + 1);
        xml_number(session->xml, "token", test + 1);
        xml_attribute(session->xml, "name", session->spans.names[test]);
        xml_attribute(session->xml, "strategy", "covtrace");
        xml_end(session->xml);
    }
    xml_end(session->xml);
}

static void write_module(struct session *session, const struct covered_module *module,
                         struct functions functions, bool is_first)
{
    struct xml *xml = session->xml;
    SCOPED_MEMORY char *identity = text_printable(module->recorded->identity);
    xml_start(xml, "Module");
    xml_attribute(xml, "hash", identity);
    write_summary(xml, functions);
    xml_element(xml, "ModulePath", module->path);
    xml_element(xml, "ModuleName", basename(module->path));
    write_files(session, functions);
    xml_start(xml, "Classes");
    for (struct functions class = {functions.begin, functions.begin}; class.end != functions.end;
         class.begin = class.end) {
        while (class.end != functions.end && (*class.end)->file == (*class.begin)->file)
            class.end++;
        write_class(session, class);
    }
    xml_end(xml);
    if (is_first && session->spans.names)
        write_tracked_methods(session);
    xml_end(xml);
}

/* The watched functions of one module, or of all for LAYOUT_NONE. The caller frees the array. */
static struct functions list_functions(const struct coverage *coverage, uint32_t module)
{
    const struct covered_function **list = NULL;
    array_each(function, coverage->functions)
        if ((module == LAYOUT_NONE || function->module == module) &&
            (!state_is_unobserved(function->state) || tally_watched(function->lines)))
            arrput(list, function);
    return (struct functions){list, list ? list + arrlenu(list) : NULL};
}

int write_opencover(FILE *stream, const struct coverage *coverage, struct error *error)
{
    SCOPED_MEMORY size_t *file_ids = memory_allocate(arrlenu(coverage->files), sizeof(*file_ids));
    struct session session = {.coverage = coverage, .file_ids = file_ids};
    if (xml_open(&session.xml, stream, "CoverageSession", error))
        return -1;
    session.spans = span_index_make(coverage);
    struct functions all = list_functions(coverage, LAYOUT_NONE);
    write_summary(session.xml, all);
    arrfree(all.begin);
    xml_start(session.xml, "Modules");
    bool is_first = true;
    array_each(module, coverage->modules) {
        struct functions functions = list_functions(coverage, module - coverage->modules);
        if (functions.begin)
            write_module(&session, module, functions, take(is_first, false));
        arrfree(functions.begin);
    }
    span_index_deinit(&session.spans);
    return xml_close(session.xml, error);
}
