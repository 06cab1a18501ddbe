/*
 * Writes XML through libxml2. The library is loaded when it is needed: with the ICU and C++
 * libraries behind it, linking it would slow the start of every recording.
 */
#include "user/reports/xml.h"

#include <dlfcn.h>
#include <libxml/xmlwriter.h>
#include <stdbool.h>

#include "base/memory.h"

#define LIBXML_FUNCTIONS(apply)                                                                    \
    apply(xmlOutputBufferCreateIO) apply(xmlNewTextWriter) apply(xmlFreeTextWriter)                \
        apply(xmlTextWriterSetIndent) apply(xmlTextWriterStartDocument)                            \
            apply(xmlTextWriterEndDocument) apply(xmlTextWriterStartElement)                       \
                apply(xmlTextWriterEndElement) apply(xmlTextWriterWriteAttribute)                  \
                    apply(xmlTextWriterWriteString)

#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
#define RESOLVE(name) &&(xml->name = dlsym(library, #name))

struct xml {
    xmlTextWriter *writer;
    bool failed;
    LIBXML_FUNCTIONS(DECLARE)
};

static bool load(struct xml *xml)
{
    void *library = dlopen(LIBXML_VERSION >= 21400 ? "libxml2.so.16" : "libxml2.so.2", RTLD_LAZY);
    return library LIBXML_FUNCTIONS(RESOLVE);
}

static int write_bytes(void *stream, const char *bytes, int size)
{
    fwrite(bytes, 1, size, stream);
    return size;
}

int xml_open(struct xml **xml, FILE *stream, const char *root, struct error *error)
{
    SCOPED_MEMORY struct xml *made = memory_allocate(1, sizeof(*made));
    if (!load(made))
        return fail(error, ERROR_SYSTEM, "cannot write XML: %s; install libxml2", dlerror());
    made->writer =
        made->xmlNewTextWriter(made->xmlOutputBufferCreateIO(write_bytes, NULL, stream, NULL));
    made->xmlTextWriterSetIndent(made->writer, true);
    made->failed = made->xmlTextWriterStartDocument(made->writer, NULL, "UTF-8", NULL) < 0;
    xml_start(made, root);
    *xml = take(made, NULL);
    return 0;
}

int xml_close(struct xml *xml, struct error *error)
{
    bool failed = xml->failed || xml->xmlTextWriterEndDocument(xml->writer) < 0;
    xml->xmlFreeTextWriter(xml->writer);
    free(xml);
    return failed ? fail(error, ERROR_SYSTEM, "libxml2 could not write the report") : 0;
}

void xml_start(struct xml *xml, const char *element)
{
    xml->failed |= xml->xmlTextWriterStartElement(xml->writer, BAD_CAST element) < 0;
}

void xml_end(struct xml *xml)
{
    xml->failed |= xml->xmlTextWriterEndElement(xml->writer) < 0;
}

void xml_attribute(struct xml *xml, const char *name, const char *text)
{
    xml->failed |= xml->xmlTextWriterWriteAttribute(xml->writer, BAD_CAST name, BAD_CAST text) < 0;
}

void xml_number(struct xml *xml, const char *name, double number)
{
    char text[32];
    /* Most are whole, and printf takes several times as long over a double. */
    if (number == (double)(int64_t)number)
        snprintf(text, sizeof(text), "%jd", (intmax_t)number);
    else
        snprintf(text, sizeof(text), "%.12g", number);
    xml_attribute(xml, name, text);
}

void xml_count(struct xml *xml, const char *name, uint64_t count)
{
    xml_number(xml, name, count < INT32_MAX ? count : INT32_MAX);
}

void xml_element(struct xml *xml, const char *element, const char *text)
{
    xml_start(xml, element);
    if (*text)
        xml->failed |= xml->xmlTextWriterWriteString(xml->writer, BAD_CAST text) < 0;
    xml_end(xml);
}
