// What a file is, by its name, by its beginning and by its folder.
#pragma once

#include "prepare/readers/files.h"

bool name_is_packed(const char *path); // as by .gz or .zst
// Whether the name, less such an ending, has one of these endings. Each has a space after it: "csv tsv ".
bool name_has_ending(const char *path, const char *endings);
bool name_is_source(const char *path);
bool name_is_page(const char *path);  // Markdown, HTML and the like
bool name_is_asset(const char *path); // a picture, a sound, weights or compiled code: no corpus is lost with it
bool name_is_hub_metadata(const char *path);
typedef enum { NAMED_NO_SPLIT, NAMED_TRAINING, NAMED_TEST } NamedSplit;
// By the last word for a split in the file's path within its folder. A text file has it between slashes or dots.
NamedSplit split_of_name(const InputFile *input, bool is_table);
// Whether the word is in the list, in any case. Each word of the list has a space after it.
bool is_listed(const char *list, const char *word, size_t length);

// `start` is the beginning of a text of `size` bytes, and ends in a NUL.
bool is_lfs_pointer(const char *start, size_t size);
// The size of the file that a pointer stands for.
int64_t lfs_pointer_size(const char *pointer);
// Fails, with what to do, for a Git LFS pointer, or a format of data that is not read.
int content_check_readable(const Buffer *raw, Error *err);
bool content_is_parquet(const Buffer *raw);
// Gives the stream its first text, and finds whether the file is binary. That is no failure.
int content_start_text(bool *is_binary, TextStream *stream, Error *err);

typedef enum {
    CONTENT_TEXT,
    CONTENT_JSON_RECORDS, // JSON Lines, or an array of objects or strings
    CONTENT_JSON_DATA,    // one value that is a record, or has many texts in it
    CONTENT_JSON_OTHER,   // one value, such as settings
    CONTENT_CSV,          // a header of plain names over records of as many fields
} Content;
// By the text in the window. `column` may be NULL.
Content content_of(const TextStream *stream, const char *column);

// Which files of a folder are the corpus. In a tree of code or pages that is every text file. In a dataset's folder it
// is the data, and not what describes or loads it.
typedef enum {
    ROLE_DATA,        // it is read, or the folder is refused
    ROLE_IN_TREE,     // it is read if it holds text
    ROLE_BINARY,      // left out, and counted
    ROLE_DESCRIPTION, // left out, and named
    ROLE_TEST_SPLIT,  // the dataset's own test or validation data: left out, and named
    ROLE_ARCHIVE,     // its members take its place
} FileRole;

// Fills one role for each input. Fails for a folder whose data cannot be read, or cannot be told from the rest.
int folders_choose_roles(FileRole *roles, InputFiles inputs, const ReadOptions *options, int threads, Error *err);
