/* Writes XML through libxml2, which does the escaping. Write errors stay in the stream. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"

struct xml;

/* Starts a document and its root element. */
int xml_open(struct xml **xml, FILE *stream, const char *root, struct error *error);

/* Ends the document. */
int xml_close(struct xml *xml, struct error *error);

void xml_start(struct xml *xml, const char *element);
void xml_end(struct xml *xml);

/* Text must be printable. */
void xml_attribute(struct xml *xml, const char *name, const char *text);
void xml_number(struct xml *xml, const char *name, double number);

/* Consumers read counts as 32-bit integers, so a larger one is written as the largest of those. */
void xml_count(struct xml *xml, const char *name, uint64_t count);

/* A whole element that holds only text, which may be empty. */
void xml_element(struct xml *xml, const char *element, const char *text);
