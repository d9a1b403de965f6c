// One reader for each format. Their messages name the place within the file, and the caller adds the file.
#pragma once

#include "prepare/corpus.h"
#include "prepare/text_stream.h"

enum { MAX_RECORD_BYTES = 128 << 20 }; // of one JSON or CSV record, escapes and other columns included

// Keeps the Parquet rows whose `column` is at least `least`.
typedef struct {
    const char *column; // NULL keeps all
    double least;
} RowFilter;

typedef struct {
    Format format;
    const char *column;   // NULL: see column_choose
    const char *encoding; // NULL: UTF-8
    RowFilter filter;
    bool published; // a named dataset: its documents are taken as they are
    bool quiet;     // do not print the column and a sample
} ReadOptions;

// The streams have had their first text_stream_more.
// `file_count` is that of the whole corpus: the fewer its files, the smaller the files that are cut into documents.
int read_text(Sink *sink, TextStream *stream, size_t file_count, Error *err);
// JSON Lines, or one JSON array of records.
int read_jsonl(Sink *sink, TextStream *stream, const char *column, Error *err);
int read_csv(Sink *sink, TextStream *stream, char likely_delimiter, const char *column, Error *err);

// Part `index` of `count` of a file's row groups.
typedef struct {
    size_t index, count;
} Slice;
int read_parquet(Sink *sink, const char *path, Slice slice, const ReadOptions *options, Error *err);
