/* Writes out type names and signatures, and sees through the names that compilers make up. */
#include "symbolize/managed_names.h"

#include <stdarg.h>

#include "base/memory.h"

enum {
    NAME_LIMIT = 2048,
    NESTING_LIMIT = 16,
    SIBLING_LIMIT = 4096,
    SIGNATURE_LIMIT = 1024,
    SIGNATURE_GENERIC = 0x10,
};

enum element {
    ELEMENT_POINTER = 0x0f,
    ELEMENT_REFERENCE = 0x10,
    ELEMENT_VALUE_TYPE = 0x11,
    ELEMENT_CLASS = 0x12,
    ELEMENT_TYPE_PARAMETER = 0x13,
    ELEMENT_ARRAY = 0x14,
    ELEMENT_INSTANCE = 0x15,
    ELEMENT_FUNCTION_POINTER = 0x1b,
    ELEMENT_VECTOR = 0x1d,
    ELEMENT_METHOD_PARAMETER = 0x1e,
    ELEMENT_REQUIRED_MODIFIER = 0x1f,
    ELEMENT_OPTIONAL_MODIFIER = 0x20,
};

static const char *const primitives[] = {
    [0x01] = "void", "bool",   "char",
    "sbyte",         "byte",   "short",
    "ushort",        "int",    "uint",
    "long",          "ulong",  "float",
    "double",        "string", [0x16] = "TypedReference",
    [0x18] = "nint", "nuint",  [0x1c] = "object",
};

/* A name under construction, which is cut at the limit. */
struct text {
    const struct metadata *metadata;
    const char *separator; /* of lists */
    bool is_muted;
    size_t length;
    char content[NAME_LIMIT];
};

static __attribute__((format(printf, 2, 3))) void put(struct text *text, const char *format, ...)
{
    if (text->is_muted)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text->content + text->length, NAME_LIMIT - text->length, format, arguments);
    va_end(arguments);
    text->length += strlen(text->content + text->length);
}

static void put_without_arity(struct text *text, const char *name)
{
    put(text, "%.*s", (int)strcspn(name, "`"), name);
}

static void put_type(struct text *text, struct reader *signature, int depth);

static void put_types(struct text *text, struct reader *signature, uint32_t count, int depth)
{
    for (uint32_t index = 0; index < count && !signature->failed; index++) {
        put(text, "%s", index ? text->separator : "");
        put_type(text, signature, depth + 1);
    }
}

static void put_parameters(struct text *text, struct reader *signature, int depth)
{
    uint32_t arity =
        reader_u8(signature) & SIGNATURE_GENERIC ? metadata_read_unsigned(signature) : 0;
    uint32_t count = metadata_read_unsigned(signature);
    bool was_muted = take(text->is_muted, true);
    put_type(text, signature, depth + 1);
    text->is_muted = was_muted;
    if (arity && *text->separator == ';')
        put(text, "`%u", arity);
    put(text, "(");
    put_types(text, signature, count, depth);
    put(text, ")");
}

static void put_array_shape(struct text *text, struct reader *signature)
{
    put(text, "[%ud]", metadata_read_unsigned(signature));
    for (int list = 0; list < 2; list++)
        for (uint32_t count = metadata_read_unsigned(signature); count && !signature->failed;
             count--)
            metadata_read_unsigned(signature);
}

static void put_type(struct text *text, struct reader *signature, int depth)
{
    uint8_t element = reader_u8(signature);
    if (depth > NESTING_LIMIT || signature->failed) {
        reader_fail(signature);
    } else if (element < COUNT_OF(primitives) && primitives[element]) {
        put(text, "%s", primitives[element]);
    } else if (element == ELEMENT_CLASS || element == ELEMENT_VALUE_TYPE) {
        uint32_t coded = metadata_read_unsigned(signature);
        put_without_arity(text,
                          metadata_string(text->metadata, coded & 3 ? TABLE_TYPE_REF : TABLE_TYPE,
                                          coded >> 2, TYPE_NAME));
    } else if (element == ELEMENT_TYPE_PARAMETER || element == ELEMENT_METHOD_PARAMETER) {
        put(text, element == ELEMENT_TYPE_PARAMETER ? "T%u" : "M%u",
            metadata_read_unsigned(signature));
    } else if (element == ELEMENT_INSTANCE) {
        put_type(text, signature, depth + 1);
        put(text, "<");
        put_types(text, signature, metadata_read_unsigned(signature), depth);
        put(text, ">");
    } else if (element == ELEMENT_FUNCTION_POINTER) {
        put(text, "delegate*");
        put_parameters(text, signature, depth + 1);
    } else {
        if (element == ELEMENT_REQUIRED_MODIFIER || element == ELEMENT_OPTIONAL_MODIFIER)
            metadata_read_unsigned(signature);
        put(text, "%s", element == ELEMENT_REFERENCE ? "ref " : "");
        put_type(text, signature, depth + 1);
        put(text, "%s", element == ELEMENT_POINTER ? "*" : element == ELEMENT_VECTOR ? "[]" : "");
        if (element == ELEMENT_ARRAY)
            put_array_shape(text, signature);
    }
}

static const char *type_name(const struct managed_names *names, uint32_t type)
{
    return metadata_string(names->metadata, TABLE_TYPE, type, TYPE_NAME);
}

static const char *method_name(const struct managed_names *names, uint32_t method)
{
    return metadata_string(names->metadata, TABLE_METHOD, method, METHOD_NAME);
}

static struct reader signature_of(const struct managed_names *names, uint32_t method)
{
    struct reader blob = metadata_blob(
        names->metadata, metadata_cell(names->metadata, TABLE_METHOD, method, METHOD_SIGNATURE));
    return reader_left(&blob) > SIGNATURE_LIMIT ? reader_slice(&blob, SIGNATURE_LIMIT) : blob;
}

/* For people, the classes that hold closures are left out. */
static void put_owner(struct text *text, const struct managed_names *names, uint32_t type,
                      bool for_people, int depth)
{
    const char *name = type_name(names, type);
    if (names->outers[type] && depth < NESTING_LIMIT) {
        put_owner(text, names, names->outers[type], for_people, depth + 1);
        if (for_people && *name == '<')
            return;
        put(text, for_people ? "." : "/");
    } else {
        const char *space = metadata_string(names->metadata, TABLE_TYPE, type, TYPE_NAMESPACE);
        put(text, "%s%s", space, *space ? "." : "");
    }
    if (for_people)
        put_without_arity(text, name);
    else
        put(text, "%s", name);
}

/* A made-up name is "<ORIGIN>" and a suffix, and ORIGIN may be one too. NULL for other names. */
static const char *find_suffix(const char *name)
{
    int depth = 0;
    for (const char *at = name; *name == '<' && *at; at++)
        if ((depth += (*at == '<') - (*at == '>')) == 0)
            return at + 1;
    return NULL;
}

/* Roslyn marks a lambda with b__ and a local function with g__; Mono's compiler uses m__. */
static void put_source_name(struct text *text, const char *name, uint32_t line, int depth)
{
    const char *suffix = depth < NESTING_LIMIT ? find_suffix(name) : NULL;
    if (!suffix || suffix == name + 2) {
        put(text, "%s", name + (*name == '.'));
        return;
    }
    SCOPED_MEMORY char *origin = string_format("%.*s", (int)(suffix - name - 2), name + 1);
    put_source_name(text, origin, 0, depth + 1);
    if (strncmp(suffix, "g__", 3) == 0)
        put(text, ".%.*s", (int)strcspn(suffix + 3, "|"), suffix + 3);
    else if (strncmp(suffix, "b__", 3) == 0 || strncmp(suffix, "m__", 3) == 0)
        put(text, line ? ".lambda@%u" : ".lambda", line);
}

char *managed_names_linkage(const struct managed_names *names, uint32_t method)
{
    struct text text = {names->metadata, .separator = ";"};
    struct reader signature = signature_of(names, method);
    put_owner(&text, names, names->types[method], false, 0);
    put(&text, "::%s", method_name(names, method));
    put_parameters(&text, &signature, 0);
    for (char *comma = text.content; (comma = strchr(comma, ','));)
        *comma = ';';
    return string_copy(text.content);
}

char *managed_names_title(const struct managed_names *names, uint32_t method, uint32_t line)
{
    struct text text = {names->metadata, .separator = ", "};
    struct reader signature = signature_of(names, method);
    uint32_t type = names->types[method];
    put_owner(&text, names, type, true, 0);
    put(&text, ".");
    /* A state machine that could not be traced to its method still tells that method's name. */
    if (names->outers[type] && find_suffix(type_name(names, type)) > type_name(names, type) + 2 &&
        *method_name(names, method) != '<') {
        put_source_name(&text, type_name(names, type), line, 0);
        put(&text, ".");
    }
    put_source_name(&text, method_name(names, method), line, 0);
    put_parameters(&text, &signature, 0);
    return string_copy(text.content);
}

bool managed_names_is_generic(const struct managed_names *names, uint32_t method)
{
    struct reader signature = signature_of(names, method);
    bool is_generic = reader_u8(&signature) & SIGNATURE_GENERIC;
    uint32_t type = names->types[method];
    for (int depth = 0; type && depth < NESTING_LIMIT; depth++, type = names->outers[type])
        is_generic |= strchr(type_name(names, type), '`') != NULL;
    return is_generic;
}

uint32_t managed_names_author(const struct managed_names *names, uint32_t method)
{
    return names->kickoffs[names->types[method]] ?: method;
}

static uint32_t first_method(const struct managed_names *names, uint32_t type)
{
    return metadata_cell(names->metadata, TABLE_TYPE, type, TYPE_METHODS);
}

/* Without a PDB there is only the state machine's name, which cannot tell overloads apart. */
static uint32_t guess_kickoff(const struct managed_names *names, uint32_t type)
{
    const char *name = type_name(names, type), *suffix = find_suffix(name);
    uint32_t outer = names->outers[type], first = first_method(names, outer), found = 0;
    if (!outer || !suffix ||
        (*suffix != 'd' && !strstr(suffix, "c__Iterator") && !strstr(suffix, "c__async")))
        return 0;
    size_t length = suffix - name - 2;
    for (uint32_t method = first;
         method <= names->metadata->tables[TABLE_METHOD].row_count && names->types[method] == outer;
         method++) {
        const char *candidate = method_name(names, method);
        bool matches = strncmp(candidate, name + 1, length) == 0 && !candidate[length];
        if ((matches && found) || method - first > SIBLING_LIMIT)
            return 0;
        found = matches ? method : found;
    }
    return found;
}

void managed_names_init(struct managed_names *names, const struct assembly *assembly,
                        const struct managed_lines *lines)
{
    const struct metadata *metadata = &assembly->metadata;
    uint32_t type_count = metadata->tables[TABLE_TYPE].row_count;
    uint32_t method_count = assembly_method_count(assembly);
    *names = (struct managed_names){metadata, memory_allocate(method_count + 1, sizeof(uint32_t)),
                                    memory_allocate(type_count + 1, sizeof(uint32_t)),
                                    memory_allocate(type_count + 1, sizeof(uint32_t))};
    for (uint32_t method = 1, type = 0; method <= method_count; method++) {
        while (type < type_count && first_method(names, type + 1) <= method)
            type++;
        names->types[method] = type;
        if (lines->methods && lines->methods[method].kickoff)
            names->kickoffs[type] = lines->methods[method].kickoff;
    }
    for (uint32_t row = 1; row <= metadata->tables[TABLE_NESTED_CLASS].row_count; row++) {
        uint32_t inner = metadata_cell(metadata, TABLE_NESTED_CLASS, row, NESTED_INNER);
        uint32_t outer = metadata_cell(metadata, TABLE_NESTED_CLASS, row, NESTED_OUTER);
        if (inner <= type_count && outer <= type_count)
            names->outers[inner] = outer;
    }
    for (uint32_t type = 1; type <= type_count; type++)
        names->kickoffs[type] = names->kickoffs[type] ?: guess_kickoff(names, type);
}

void managed_names_deinit(struct managed_names *names)
{
    free(names->types);
    free(names->outers);
    free(names->kickoffs);
}
