// One reader for each format. Their messages name the place within the file, and the caller adds the file.
#pragma once

#include "prepare/readers/column_survey.h"
#include "prepare/streams/text_stream.h"

enum { MAX_MARKER_BYTES = 100 };
enum { MAX_RECORD_BYTES = 128 << 20 }; // of one JSON or CSV record, escapes and other columns included

typedef enum { FORMAT_AUTO, FORMAT_TEXT, FORMAT_JSONL, FORMAT_CSV, FORMAT_PARQUET } Format;

// Shell patterns, each list ending with NULL. One without a slash is matched against each name in a path, and one with
// a slash against the path or its beginning.
typedef struct {
    const char *const *include, *const *exclude;
} Patterns;

// Keeps the Parquet rows whose `column` is at least `least`.
typedef struct {
    const char *column; // NULL keeps all
    double least;
} RowFilter;

typedef struct {
    Format format;
    const char *column;         // NULL: see column_choose
    const char *encoding;       // NULL: UTF-8
    const char *const *markers; // the user's, ending with NULL; or NULL
    Patterns patterns;          // for the members of archives
    RowFilter filter;
    bool published; // a named dataset: its documents are taken as they are
    bool verbatim;  // markers and mojibake stay in the text
    bool quiet;     // do not print the column and a sample
} ReadOptions;

// The reading of one file, or of one slice of it.
typedef struct {
    const ReadOptions *options;
    Sink sink;
    Survey survey;
    bool keeps_markers; // but for the user's
    bool met_marker;    // one of the user's
} Reading;

// Adds the text of one record: one document, or those between its markers.
int reading_add(Reading *reading, const char *text, size_t size, Error *err);

// The streams have had their first text_stream_more.
// `file_count` is that of the whole corpus: the fewer its files, the smaller the files that are cut into documents.
int read_text(Reading *reading, TextStream *stream, size_t file_count, Error *err);
// JSON Lines, one JSON array of records, or one object that holds a table.
int read_jsonl(Reading *reading, TextStream *stream, Error *err);
int read_csv(Reading *reading, TextStream *stream, char likely_delimiter, Error *err);

// Part `index` of `count` of a file's row groups.
typedef struct {
    size_t index, count;
} Slice;
int read_parquet(Reading *reading, const char *path, Slice slice, Error *err);
int read_arrow(Reading *reading, const char *path, Error *err);
