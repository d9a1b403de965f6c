// Finds the files of a corpus and reads them, on the corpus's threads.
#pragma once

#include "prepare/readers/readers.h"

bool patterns_allow(Patterns patterns, const char *relative_path);

typedef struct {
    InputFile *items;
    size_t count;
} InputFiles;

// Adds a file, or the files under a folder that the patterns allow, leaving out names that start with a dot.
int input_files_add(InputFiles *inputs, const char *path, Patterns patterns, Error *err);
void input_files_free(InputFiles *inputs);
// Appends their documents in order, showing progress, and prints the column and a sample.
int input_files_read(Corpus *corpus, InputFiles inputs, const ReadOptions *options, Error *err);

// By the ending of a file's name, less one such as .gz. FORMAT_TEXT for one that says nothing.
Format format_of_name(const char *path);
// True for a README, a licence, a list of checksums or a dataset's metadata, by its name.
bool name_describes_data(const char *path);
// Rough figures for --dry-run: the text in a file of this size, and the disk that preparing `text_bytes` takes when
// `held_bytes` of them are in a Corpus at once.
int64_t likely_text_bytes(const char *path, int64_t size);
int64_t likely_disk_bytes(int64_t text_bytes, int64_t held_bytes);
