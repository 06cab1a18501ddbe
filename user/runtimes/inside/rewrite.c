/*
 * Copies a method with a probe before each sequence point, and a stub for each way out of a branch.
 * A stub lies right behind its branch, so it is in the same protected blocks. Every branch becomes
 * a long one, which fixes all sizes: one pass finds the new offsets, and a second one writes.
 */
#include "user/runtimes/inside/rewrite.h"

enum {
    HEADER_SIZE = 12,
    SECTION_HEADER_SIZE = 4,
    SECTION_SIZE_LIMIT = 1 << 24,
    BRANCH_SIZE = 5,
    ADDRESS_SIZE = 10,
    FLAG_STORE_SIZE = ADDRESS_SIZE + 2,
    PROBE_STACK = 2,
};

struct writer {
    const struct rewrite_options *options;
    struct cil_body body;
    uint8_t *bytes; /* NULL in the first pass */
    size_t at;
    uint32_t *labels; /* for each old offset, the new position; 0 within an instruction */
    struct point_list points, branches; /* those still to come */
    bool failed;
};

static void put_bytes(struct writer *writer, const void *bytes, size_t size)
{
    if (writer->bytes)
        memcpy(writer->bytes + writer->at, bytes, size);
    writer->at += size;
}

static void put(struct writer *writer, uint64_t value, size_t size)
{
    put_bytes(writer, &value, size);
}

static void put_opcode(struct writer *writer, enum cil_opcode opcode)
{
    if (opcode > UINT8_MAX)
        put(writer, CIL_ESCAPE, 1);
    put(writer, opcode, 1);
}

static void put_address(struct writer *writer, uintptr_t address)
{
    put_opcode(writer, CIL_LDC_I8);
    put(writer, address, 8);
    put_opcode(writer, CIL_CONV_U);
}

/* A flag is read before it is set, so that the cores of a busy server can share its cache line. */
static void put_probe(struct writer *writer, uint32_t slot)
{
    uintptr_t counter = (uintptr_t)&writer->options->assembly->counters[slot];
    put_address(writer, counter);
    if (writer->options->counts) {
        put_opcode(writer, CIL_CALL);
        put(writer, writer->options->assembly->increment_token, 4);
        put_opcode(writer, CIL_POP);
        return;
    }
    put_opcode(writer, CIL_VOLATILE);
    put_opcode(writer, CIL_LDIND_U1);
    put_opcode(writer, CIL_BRTRUE_S);
    put(writer, FLAG_STORE_SIZE, 1);
    put_address(writer, counter);
    put_opcode(writer, CIL_LDC_I4_1);
    put_opcode(writer, CIL_STIND_I1);
}

static size_t probe_size(const struct writer *writer)
{
    struct writer trial = {.options = writer->options};
    put_probe(&trial, 0);
    return trial.at;
}

static uint32_t label_of(struct writer *writer, uint64_t offset)
{
    uint32_t label = offset <= reader_left(&writer->body.code) ? writer->labels[offset] : 0;
    writer->failed |= writer->bytes && !label;
    return label;
}

static void put_jump(struct writer *writer, enum cil_opcode opcode, size_t position)
{
    put_opcode(writer, opcode);
    put(writer, position - (writer->at + 4), 4);
}

/* Takes the first of a list if it is the one at `offset`. */
static const struct managed_point *next_at(struct point_list *list, uint32_t offset)
{
    if (!list->count || list->points->offset != offset)
        return NULL;
    list->count--;
    return list->points++;
}

static void put_branch(struct writer *writer, const struct cil_instruction *branch)
{
    bool has_stubs = writer->branches.count && writer->branches.points->offset == branch->offset;
    put_opcode(writer, branch->opcode);
    if (branch->opcode == CIL_SWITCH)
        put(writer, branch->target_count, 4);
    size_t end = writer->at + 4 * (size_t)branch->target_count;
    size_t stub_size = probe_size(writer) + BRANCH_SIZE;
    for (uint32_t path = 1; path <= branch->target_count; path++)
        put(writer, has_stubs ? path * stub_size : label_of(writer, cil_target(branch, path)) - end,
            4);
    for (uint32_t path = 0; has_stubs && path <= branch->target_count; path++) {
        const struct managed_point *point = next_at(&writer->branches, branch->offset);
        writer->failed |= !point || point->path != path || !cil_is_conditional(branch);
        put_probe(writer, point ? point->slot : 0);
        put_jump(writer, CIL_BR, label_of(writer, cil_target(branch, path)));
    }
}

/* It comes before the first label: a loop at the method's start is not another call. */
static void put_entry(struct writer *writer)
{
    const struct rewrite_options *options = writer->options;
    if (options->method->flags & METHOD_IS_TEST) {
        put_address(writer, (uintptr_t)&options->assembly->counters[options->method->slot]);
        put_address(writer, (uintptr_t)options->begin_test);
        put_opcode(writer, CIL_CALLI);
        put(writer, options->assembly->test_token, 4);
    }
    if (options->method->flags & METHOD_PROBES_ENTRY)
        put_probe(writer, options->method->slot);
}

static void put_code(struct writer *writer)
{
    const struct rewrite_options *options = writer->options;
    writer->points =
        tracked_points(options->assembly, LIST_SEQUENCE_POINTS, options->method->token);
    writer->branches =
        tracked_points(options->assembly, LIST_BRANCH_POINTS, options->method->token);
    put_entry(writer);
    uint32_t end = 0;
    bool follows_tail_call = false;
    cil_each(instruction, &writer->body) {
        const struct managed_point *point = next_at(&writer->points, instruction.offset);
        /* Nothing may come between a tail call and its ret, so the call gets a ret of its own. */
        if (point && follows_tail_call)
            put_opcode(writer, CIL_RET);
        writer->labels[instruction.offset] = writer->at;
        if (point)
            put_probe(writer, point->slot);
        if (instruction.target_size)
            put_branch(writer, &instruction);
        else
            put_bytes(writer, writer->body.code.at + instruction.offset,
                      instruction.end - instruction.offset);
        follows_tail_call = instruction.is_tail_call;
        end = instruction.end;
    }
    writer->labels[end] = writer->at;
    writer->failed |=
        end != reader_left(&writer->body.code) || writer->points.count || writer->branches.count;
}

static void put_range(struct writer *writer, uint32_t offset, uint32_t size)
{
    uint32_t start = label_of(writer, offset);
    put(writer, start - HEADER_SIZE, 4);
    put(writer, label_of(writer, (uint64_t)offset + size) - start, 4);
}

static void put_clauses(struct writer *writer)
{
    put(writer, 0, -writer->at % 4);
    size_t start = writer->at;
    put(writer, 0, SECTION_HEADER_SIZE);
    struct cil_body rest = writer->body;
    for (struct cil_clause clause; cil_next_clause(&rest, &clause);) {
        put(writer, clause.kind, 4);
        put_range(writer, clause.try_offset, clause.try_size);
        put_range(writer, clause.handler_offset, clause.handler_size);
        put(writer,
            clause.kind & CIL_CLAUSE_FILTER ? label_of(writer, clause.detail) - HEADER_SIZE
                                            : clause.detail,
            4);
    }
    size_t end = take(writer->at, start);
    writer->failed |= end - start >= SECTION_SIZE_LIMIT;
    put(writer, (end - start) << 8 | CIL_SECTION_CLAUSES | CIL_SECTION_FAT, SECTION_HEADER_SIZE);
    writer->at = end;
}

static void put_method(struct writer *writer)
{
    const struct cil_body *body = &writer->body;
    bool has_clauses = reader_left(&body->clauses);
    writer->at = 0;
    put(writer,
        CIL_FAT_HEADER | (body->flags & CIL_INIT_LOCALS) | (has_clauses ? CIL_MORE_SECTIONS : 0),
        2);
    put(writer, body->max_stack + PROBE_STACK, 2);
    put(writer, writer->labels[reader_left(&body->code)] - HEADER_SIZE, 4);
    put(writer, body->locals, 4);
    put_code(writer);
    if (has_clauses)
        put_clauses(writer);
}

bool rewrite_method(struct rewritten *result, struct reader original,
                    const struct rewrite_options *options)
{
    *result = (struct rewritten){0};
    struct writer writer = {.options = options};
    size_t code_size = options->method->code_size;
    if (!cil_read_body(&writer.body, original) || reader_left(&writer.body.code) != code_size ||
        writer.body.max_stack > UINT16_MAX - PROBE_STACK)
        return false;
    SCOPED_MEMORY uint32_t *labels = writer.labels = calloc(code_size + 1, sizeof(*labels));
    if (!labels)
        return false;
    put_method(&writer);
    result->size = writer.at;
    result->body = writer.bytes = malloc(result->size);
    result->offsets = malloc(code_size * sizeof(*result->offsets));
    if (writer.failed || !result->body || !result->offsets)
        return false;
    put_method(&writer);
    for (uint32_t offset = 0; offset < code_size; offset++)
        if (labels[offset])
            result->offsets[result->offset_count++] =
                (struct offset_pair){offset, offset ? labels[offset] - HEADER_SIZE : 0, true};
    return !writer.failed;
}

void rewritten_deinit(struct rewritten *result)
{
    free(result->body);
    free(result->offsets);
}
