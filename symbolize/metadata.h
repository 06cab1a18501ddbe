/*
 * The tables and heaps of ECMA-335 metadata (II.22, II.24), which portable PDBs use too. Rows count
 * from 1. What lies out of range reads as 0, "" or a failed reader.
 */
#pragma once

#include "base/reader.h"

enum metadata_table {
    TABLE_MODULE = 0x00,
    TABLE_TYPE_REF = 0x01,
    TABLE_TYPE = 0x02,
    TABLE_FIELD = 0x04,
    TABLE_METHOD = 0x06,
    TABLE_MEMBER_REF = 0x0a,
    TABLE_TYPE_SPEC = 0x1b,
    TABLE_NESTED_CLASS = 0x29,
    TABLE_DOCUMENT = 0x30,
    TABLE_METHOD_DEBUG = 0x31,
    TABLE_STATE_MACHINE = 0x36,
    TABLE_COUNT = 64,
};

enum metadata_column {
    MODULE_MVID = 2,
    TYPE_NAME = 1, /* of references too */
    TYPE_NAMESPACE = 2,
    TYPE_METHODS = 5,
    MEMBER_NAME = 1, /* of fields and member references */
    METHOD_ADDRESS = 0,
    METHOD_IMPLEMENTATION = 1,
    METHOD_NAME = 3,
    METHOD_SIGNATURE = 4,
    NESTED_INNER = 0,
    NESTED_OUTER = 1,
    DOCUMENT_NAME = 0,
    METHOD_DEBUG_DOCUMENT = 0,
    METHOD_DEBUG_POINTS = 1,
    STATE_MACHINE_MOVE_NEXT = 0,
    STATE_MACHINE_KICKOFF = 1,
    METADATA_COLUMN_LIMIT = 9,
};

enum {
    GUID_SIZE = 16,
    TOKEN_TABLE_SHIFT = 24,
    METHOD_TOKEN_BASE = TABLE_METHOD << TOKEN_TABLE_SHIFT,
    TOKEN_ROW_MASK = (1 << TOKEN_TABLE_SHIFT) - 1,
};

struct metadata {
    struct reader strings, blobs, guids, pdb;
    struct {
        uint32_t row_count;
        uint8_t starts[METADATA_COLUMN_LIMIT + 1]; /* of the columns; the last is a row's size */
        struct reader rows;
    } tables[TABLE_COUNT];
};

/* Borrows `data`, which starts at the metadata root. False if it is malformed. */
bool metadata_init(struct metadata *metadata, struct reader data);

uint32_t metadata_cell(const struct metadata *metadata, enum metadata_table table, uint32_t row,
                       enum metadata_column column);

/* What a cell refers to. A string of more than 1023 bytes, which no compiler writes, is "". */
const char *metadata_string(const struct metadata *metadata, enum metadata_table table,
                            uint32_t row, enum metadata_column column);
struct reader metadata_blob(const struct metadata *metadata, uint32_t index);

/* The name of the field, method or member reference that an instruction's token stands for. */
const char *metadata_member_name(const struct metadata *metadata, uint32_t token);

/* The compressed integers of blobs (II.23.2). */
uint32_t metadata_read_unsigned(struct reader *reader);
int32_t metadata_read_signed(struct reader *reader);
