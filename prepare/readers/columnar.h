// The documents of a file that is stored by column, in groups of rows: Parquet and Arrow.
#pragma once

#include "prepare/json/json_record.h"
#include "prepare/readers/leaves.h"
#include "prepare/readers/readers.h"

typedef struct Columnar Columnar;

// A format fills the members up to `file`, and leaves the rest zero. Release it with columnar_free.
struct Columnar {
    Reading *reading;
    Leaves leaves;
    // Goes to the first row of the group.
    int (*start)(Columnar *table, size_t leaf, Error *err);
    // Gives each string of the leaf's next row to columnar_add.
    int (*next)(Columnar *table, size_t leaf, Error *err);
    // May be NULL. Called once for each row, before its leaves.
    int (*keeps)(bool *out, Columnar *table, Error *err);
    void *file;

    char *column;
    Leaf *leaf;    // being read
    Part part;     // of that leaf
    bool weighing; // its strings are only counted
    size_t item;
    Row row;
    JsonRecord json;
    Charset charset;
    Buffer scratch;
};

// `item` counts along the outermost list.
int columnar_add(Columnar *table, size_t item, const char *text, size_t size, Error *err);
// Chooses the column, by the schema and the first rows of the group, which may have none.
int columnar_choose(Columnar *table, int64_t rows, Error *err);
int columnar_read_group(Columnar *table, int64_t rows, Error *err);
void columnar_free(Columnar *table);
