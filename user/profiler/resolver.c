/* Names frames from debug information, symbols, perf maps and the kernel's symbols. */
#include "user/profiler/resolver.h"

#include <inttypes.h>

#include "base/memory.h"
#include "base/paths.h"
#include "base/text.h"
#include "symbolize/demangle.h"
#include "symbolize/kernel_names.h"
#include "symbolize/unwind_table.h"
#include "user/profiler/generated.h"
#include "user/runtimes/runtime.h"

#define GENERATED_CODE "[generated code]"

/* A runtime reuses addresses, so in generated code the name is part of the key. */
struct location_key {
    uint64_t frame;
    struct generated_code *runtime;
    const char *name;
};

struct resolver {
    struct catalog *catalog;
    const struct profiler_options *options;
    struct {
        struct location_key key;
        struct profiler_location *value;
    } * locations;
    struct {
        char *key;
        char *value; /* its printable form */
    } * strings;
    struct {
        pid_t key;
        struct generated_code *value;
    } * runtimes;
    struct {
        uint32_t key;
        const char *value;
    } * assemblies; /* by the number of a file */
    struct generated_code **former_runtimes;
    struct name_table kernel;
};

static const char *intern(struct resolver *resolver, const char *text)
{
    if (!resolver->strings)
        sh_new_arena(resolver->strings);
    char *printable = shget(resolver->strings, text);
    if (!printable) {
        printable = text_printable(text);
        shput(resolver->strings, text, printable);
    }
    return printable;
}

static void add_plain_frame(struct resolver *resolver, struct profiler_location *location,
                            const char *name)
{
    name = intern(resolver, name);
    arrput(location->frames, ((struct profiler_frame){name, name, "", 0}));
}

static bool is_in_section(struct binary *binary, uint64_t address, const char *name)
{
    struct elf_section section = elf_find_section(binary_elf(binary), name);
    return address + binary_link_base(binary) - section.link_address < reader_left(&section.data);
}

static bool is_in_plt(struct binary *binary, uint64_t address)
{
    return is_in_section(binary, address, ".plt") || is_in_section(binary, address, ".plt.sec") ||
           is_in_section(binary, address, ".plt.got");
}

/* Stripped code still has the bounds of its functions, which keep them apart in a profile. */
static char *stand_in_name(const struct catalog_file *file, uint64_t address)
{
    return string_format("%s+0x%" PRIx64, basename(file->path),
                         unwind_function_start(file->binary, address) ?: address);
}

static void add_frame(struct resolver *resolver, struct profiler_location *location,
                      const struct source_position *position)
{
    SCOPED_MEMORY char *name = demangle_strip_clone(position->name ?: "[unknown]");
    char *version = strstr(name, "@@") ?: strstr(name, "@GLIBC");
    if (version)
        *version = '\0';
    SCOPED_MEMORY char *title = demangle(name);
    SCOPED_MEMORY char *path =
        position->file ? path_join(position->folder ?: "", position->file) : NULL;
    struct profiler_frame frame = {intern(resolver, title), intern(resolver, name),
                                   intern(resolver, path ?: ""), position->line};
    arrput(location->frames, frame);
}

static struct source_position *find_positions(const struct resolver *resolver,
                                              struct catalog_file *file, uint64_t address)
{
    if (!resolver->options->symbols_only) {
        file->sources = file->sources ?: source_lookup_open(file->binary);
        return source_lookup_find(file->sources, address);
    }
    const struct symbol *symbol = binary_symbol_at(file->binary, address);
    struct source_position *positions = NULL;
    arrput(positions, ((struct source_position){.name = symbol ? symbol->name : NULL}));
    return positions;
}

static void name_native(struct resolver *resolver, struct profiler_location *location,
                        uint64_t frame)
{
    struct catalog_file *file = catalog_find(resolver->catalog, stack_frame_file(frame));
    location->address = (uint32_t)frame;
    location->module = intern(resolver, file ? file->path : "unknown");
    uint64_t address;
    if (!file || !file->binary ||
        !binary_address_of_offset(file->binary, location->address, &address)) {
        SCOPED_MEMORY char *name = string_format("[%s]", basename(location->module));
        add_plain_frame(resolver, location, name);
        return;
    }
    SCOPED_MEMORY char *build_id = elf_build_id(binary_elf(file->binary));
    location->build_id = intern(resolver, build_id ?: "");
    location->in_executable = file->is_executable;
    SCOPED_ARRAY struct source_position *positions = find_positions(resolver, file, address);
    if (!arrlast(positions).name && is_in_plt(file->binary, address))
        arrlast(positions).name = "[PLT]";
    location->is_named = arrlast(positions).name;
    SCOPED_MEMORY char *stand_in = location->is_named ? NULL : stand_in_name(file, address);
    arrlast(positions).name = arrlast(positions).name ?: stand_in;
    array_each(position, positions)
        add_frame(resolver, location, position);
}

/* The path of the assembly whose precompiled code the frame is in, or NULL. */
static const char *assembly_of(struct resolver *resolver, uint64_t frame)
{
    uint32_t number = stack_frame_file(frame);
    if (number && hmgeti(resolver->assemblies, number) < 0) {
        const struct catalog_file *file = catalog_find(resolver->catalog, number);
        bool is_assembly = file && runtime_names_assembly(file->path);
        hmput(resolver->assemblies, number, is_assembly ? intern(resolver, file->path) : NULL);
    }
    return number ? hmget(resolver->assemblies, number) : NULL;
}

static const char *generated_name(struct resolver *resolver, struct generated_code *runtime,
                                  uint64_t frame)
{
    const char *assembly = assembly_of(resolver, frame);
    SCOPED_MEMORY char *name = generated_find(
        runtime, assembly ? generated_locate(runtime, assembly, (uint32_t)frame) : frame);
    return name ? intern(resolver, name) : NULL;
}

static void name_location(struct resolver *resolver, struct profiler_location *location,
                          const struct location_key *key)
{
    arrfree(location->frames);
    *location = (struct profiler_location){.address = key->frame, .build_id = ""};
    if (stack_frame_file(key->frame) && !key->runtime) {
        name_native(resolver, location, key->frame);
        return;
    }
    const char *name = key->runtime ? generated_name(resolver, key->runtime, key->frame)
                                    : name_table_find(&resolver->kernel, key->frame);
    location->code = key->runtime ? PROFILER_CODE_GENERATED : PROFILER_CODE_KERNEL;
    location->module = key->runtime ? GENERATED_CODE : "[kernel]";
    location->is_named = name || key->frame == STACK_FRAME_KERNEL;
    add_plain_frame(resolver, location, name ?: location->module);
    if (stack_frame_file(key->frame)) {
        location->module = assembly_of(resolver, key->frame);
        location->address = (uint32_t)key->frame;
    }
}

static struct generated_code *find_runtime(struct resolver *resolver, pid_t pid)
{
    struct generated_code *runtime = hmget(resolver->runtimes, pid);
    if (!runtime) {
        runtime = generated_open(pid);
        hmput(resolver->runtimes, pid, runtime);
    }
    return runtime;
}

const struct profiler_location *resolver_find(struct resolver *resolver, pid_t pid, uint64_t frame)
{
    struct location_key key = {.frame = frame};
    if (!(frame & (STACK_FRAME_KERNEL | STACK_FRAME_IN_FILE)) || assembly_of(resolver, frame)) {
        key.runtime = find_runtime(resolver, pid);
        key.name = generated_name(resolver, key.runtime, frame);
    }
    struct profiler_location *location = hmget(resolver->locations, key);
    if (!location) {
        location = memory_allocate(1, sizeof(*location));
        name_location(resolver, location, &key);
        hmput(resolver->locations, key, location);
    }
    return location;
}

void resolver_begin_segment(struct resolver *resolver)
{
    for (size_t index = 0; index < hmlenu(resolver->runtimes); index++)
        generated_age(resolver->runtimes[index].value);
}

void resolver_forget_process(struct resolver *resolver, pid_t pid)
{
    struct generated_code *runtime = hmget(resolver->runtimes, pid);
    if (runtime) {
        arrput(resolver->former_runtimes, runtime);
        (void)hmdel(resolver->runtimes, pid);
    }
}

void resolver_retry(struct resolver *resolver, bool is_last)
{
    for (size_t index = 0; index < hmlenu(resolver->runtimes); index++)
        generated_catch_up(resolver->runtimes[index].value, is_last);
    resolver_begin_segment(resolver);
    for (size_t index = 0; index < hmlenu(resolver->locations); index++) {
        struct profiler_location *location = resolver->locations[index].value;
        bool has_stand_in =
            location->code == PROFILER_CODE_NATIVE && *location->frames->function != '[';
        if (!location->is_named && !has_stand_in)
            name_location(resolver, location, &resolver->locations[index].key);
    }
}

void resolver_clear(struct resolver *resolver)
{
    for (size_t index = 0; index < hmlenu(resolver->locations); index++) {
        arrfree(resolver->locations[index].value->frames);
        free(resolver->locations[index].value);
    }
    hmfree(resolver->locations);
    for (size_t index = 0; index < shlenu(resolver->strings); index++)
        free(resolver->strings[index].value);
    shfree(resolver->strings);
    hmfree(resolver->assemblies);

    for (size_t index = hmlenu(resolver->runtimes); index-- > 0;)
        if (!take(resolver->runtimes[index].value->was_needed, false))
            resolver_forget_process(resolver, resolver->runtimes[index].key);
    array_each(runtime, resolver->former_runtimes)
        generated_close(*runtime);
    arrfree(resolver->former_runtimes);
}

struct resolver *resolver_open(struct catalog *catalog, const struct profiler_options *options)
{
    struct resolver *resolver = memory_allocate(1, sizeof(*resolver));
    *resolver = (struct resolver){.catalog = catalog, .options = options};
    SCOPED_STREAM FILE *listing = options->kernel_frames ? fopen("/proc/kallsyms", "re") : NULL;
    if (listing)
        kernel_names_read(&resolver->kernel, listing);
    return resolver;
}

void resolver_close(struct resolver *resolver)
{
    if (!resolver)
        return;
    while (hmlenu(resolver->runtimes))
        resolver_forget_process(resolver, resolver->runtimes[0].key);
    resolver_clear(resolver);
    hmfree(resolver->runtimes);
    name_table_deinit(&resolver->kernel);
    free(resolver);
}
