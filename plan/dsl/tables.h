// Lookups in tables.
#ifndef OPS_DEFINITIONS

// The table's row for each token.
Tensor embed(Model *m, Param table);

// A table whose row is a hash of the last `order` tokens, back to the document's start. Each name hashes differently.
// It goes wherever a table does. Only the rows that a step uses are updated or decayed, so more rows cost memory
// (10 bytes a weight with row_rmsprop) but little time. constant(0) is the quickest to initialise.
typedef struct {
    int order; // 2 for bigrams, 3 for trigrams, up to 8
    int rows, width;
    Weights weights;
} Ngrams;
Param ngram_table(Model *m, const char *name, Ngrams options);

#else

Param ngram_table(Model *m, const char *name, Ngrams options)
{
    if (options.order < 2)
        refuse("%s: its order is %d; use 2 for bigrams or 3 for trigrams, or table() for single tokens",
               join(m->scope.text, name).text, options.order);
    ParamShape shape = {options.rows, options.width, .ngram = options.order};
    return (Param){shaped_param(m, m->scope.text, name, shape, options.weights)};
}

Tensor embed(Model *m, Param table)
{
    Name name = open_node(m, "embed", NULL, none, none);
    if (table.id < 1 || table.id > m->params.count)
        refuse("%s: it needs a table()", name.text);
    number(&m->nodes, "weight", table.id);
    return close_node(m, m->known[table.id].shape.cols);
}

#endif
