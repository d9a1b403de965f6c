// Finds text that was garbled before it was saved: UTF-8 read as Windows-1252 or Latin-1, or letters lost to U+FFFD.
#pragma once

#include "prepare/readers/corpus.h"

// Counts of documents. Start it as {0}.
typedef struct {
    int64_t documents, beyond_ascii, misread, replaced;
} Mojibake;

// Adds an even sample of the documents.
int mojibake_count(Mojibake *counts, const Corpus *corpus, Documents documents, Error *err);
void mojibake_merge(Mojibake *counts, Mojibake other);
// Fails, naming the cause, if the garbling is pervasive. Any real corpus has a few such documents.
int mojibake_judge(Mojibake counts, Error *err);
