// What the reader of messages needs of the reader of a batch's arrays.
#pragma once

#include "prepare/arrow/arrow.h"

// Makes a RecordBatch table and its body the batch under way.
int batch_load(Arrow *arrow, Flat batch, Bytes body, Error *err);
// Gives a DictionaryBatch table's strings to the fields that use them.
int batch_load_dictionary(Arrow *arrow, Flat dictionary, Bytes body, Error *err);
void batch_free(Arrow *arrow);
