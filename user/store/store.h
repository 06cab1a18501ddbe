/* Recordings on disk: one SQLite file each, described in docs/format.md. */
#pragma once

#include "base/error.h"
#include "user/store/recording.h"

struct store_writer;

/*
 * Fails at once if `path` cannot be written. A file already there is replaced only by
 * store_writer_finish(); until then checkpoints go to PATH.partial.
 */
int store_writer_open(struct store_writer **writer, const char *path, struct error *error);

/*
 * Saves the recording as it stands, atomically. Between calls modules are only added and their
 * layouts never change, so each layout is encoded, and its source files are hashed, only once.
 * That is most of the work: a checkpoint made while the target runs leaves little for the finish.
 */
int store_writer_checkpoint(struct store_writer *writer, const struct recording *recording,
                            struct error *error);

/* Keeps a span, compressed, for the next save. The caller still owns `span`. */
int store_writer_add_span(struct store_writer *writer, const struct recorded_span *span,
                          struct error *error);

/* Forgets the spans added so far. */
int store_writer_clear_spans(struct store_writer *writer, struct error *error);

/* Saves a complete copy at another path. */
int store_writer_copy(struct store_writer *writer, const struct recording *recording,
                      const char *path, struct error *error);

/* Saves the recording at its own path, and removes PATH.partial. */
int store_writer_finish(struct store_writer *writer, const struct recording *recording,
                        struct error *error);

void store_writer_close(struct store_writer *writer);

/* Saves a recording that was read or merged, with its spans, and looks at no source file. */
int store_write(const struct recording *recording, const char *path, struct error *error);

/*
 * Reads a file that may be hostile, with the invoker's rights. Every index in the result is in
 * range. The caller deinitialises `recording`, on failure too.
 */
int store_read(struct recording *recording, const char *path, struct error *error);
