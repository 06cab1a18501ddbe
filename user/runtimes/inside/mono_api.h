/* The part of Mono's embedding interface that the agent uses, so that building it needs no Mono. */
#pragma once

#include <stdint.h>

typedef struct mono_profiler mono_profiler;
typedef struct mono_image mono_image;
typedef struct mono_class mono_class;
typedef struct mono_method mono_method;
typedef struct mono_code mono_code;

enum {
    MONO_ON_ENTRY = 2,
    MONO_MODULE_TABLE = 0,
};

/* The first fields of MonoProfilerCoverageData. */
struct mono_coverage {
    mono_method *method;
    uint32_t offset, counter;
};

mono_profiler *mono_profiler_create(void *context);
int32_t mono_profiler_enable_coverage(void);
int32_t mono_profiler_get_coverage_data(mono_profiler *, mono_method *,
                                        void (*)(void *, const struct mono_coverage *));
void mono_profiler_set_coverage_filter_callback(mono_profiler *,
                                                int32_t (*)(void *, mono_method *));
void mono_profiler_set_call_instrumentation_filter_callback(mono_profiler *,
                                                            uint32_t (*)(void *, mono_method *));
void mono_profiler_set_method_enter_callback(mono_profiler *,
                                             void (*)(void *, mono_method *, void *));
void mono_profiler_set_jit_done_callback(mono_profiler *,
                                         void (*)(void *, mono_method *, mono_code *));
void mono_profiler_set_image_loaded_callback(mono_profiler *, void (*)(void *, mono_image *));
void mono_profiler_set_image_unloading_callback(mono_profiler *, void (*)(void *, mono_image *));
void mono_profiler_set_runtime_shutdown_begin_callback(mono_profiler *, void (*)(void *));
void mono_profiler_set_runtime_shutdown_end_callback(mono_profiler *, void (*)(void *));

int32_t mono_image_is_dynamic(mono_image *);
int mono_image_get_table_rows(mono_image *, int table);
const char *mono_image_get_filename(mono_image *);
const char *mono_image_get_name(mono_image *);
mono_image *mono_class_get_image(mono_class *);
mono_class *mono_method_get_class(mono_method *);
uint32_t mono_method_get_token(mono_method *);
char *mono_method_full_name(mono_method *, int32_t with_signature);
mono_method *mono_jit_info_get_method(mono_code *);
void *mono_jit_info_get_code_start(mono_code *);
int mono_jit_info_get_code_size(mono_code *);
void mono_free(void *);
