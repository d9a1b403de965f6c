// Attention.
#ifndef OPS_DEFINITIONS

// v += 2 sigmoid(x[:gate_inputs] Wgate^T) * embed(table), with one gate for each key-value head
typedef struct {
    Param table; // of width kv_heads * head_dim
    int gate_inputs;
    Weights gate;
} ValueTable;

// Projects x to queries, keys and values, applies rope and then QK norm, attends, and projects back to x's width.
typedef struct {
    const char *name;
    int heads, kv_heads; // kv_heads divides heads; 0 is as many
    int head_dim;        // a multiple of 16 up to 128; 64 and 128 are the fast ones
    int window;          // a query sees itself and this many earlier keys; 0 is all
    double rope_base;    // 0 is no rope
    bool qk_norm;
    ValueTable values[4];
    Weights qkv, out;
    Tensor add_to;
    int rope_channels; // how many of a head's channels turn; 0 is all
    double qk_scale;   // multiplies the scores' usual 1 / sqrt(head_dim); 0 is 1
    // The rest each take extra passes over memory.
    Weights sharpness;   // if given, each head's scores are multiplied by exp of a learned value
    int key_offset;      // this many channels of a key, those that turn slowest, are the previous key's; by 16s
    int out_gate_inputs; // if not 0, each head's result is multiplied by 2 sigmoid(x[:out_gate_inputs] W^T)
    Weights out_gate;
} Attention;
Tensor attention(Model *m, Tensor x, Attention options);

#else

static void value_tables(Model *m, const char *prefix, const Attention *options, int kv_heads)
{
    static const char *const gates[] = {"gate", "gate1", "gate2", "gate3"};
    List list = {.stream = m->nodes.stream};
    fputs(",\"values\":[", list.stream);
    for (int i = 0; i < 4; i++) {
        const ValueTable *value = &options->values[i];
        if (!value->table.id)
            continue;
        open_item(&list, "value");
        number(&list, "table", value->table.id);
        number(&list, "gate", gate_param(m, prefix, gates[i], kv_heads, value->gate_inputs, value->gate));
        close_item(&list);
    }
    fputc(']', list.stream);
}

Tensor attention(Model *m, Tensor x, Attention options)
{
    Name name = open_node(m, "attention", options.name ? options.name : "attn", x, options.add_to);
    int kv_heads = options.kv_heads ? options.kv_heads : options.heads;
    int queries = options.heads * options.head_dim, keys = kv_heads * options.head_dim;
    List *node = &m->nodes;
    number(node, "heads", options.heads);
    number(node, "kv_heads", kv_heads);
    number(node, "head_dim", options.head_dim);
    number(node, "window", options.window >= m->seq ? 0 : options.window);
    number(node, "rope_base", options.rope_base);
    number(node, "qk_norm", options.qk_norm);
    number(node, "weight", param(m, name.text, "q", queries, x.width, options.qkv));
    param(m, name.text, "k", keys, x.width, options.qkv);
    param(m, name.text, "v", keys, x.width, options.qkv);
    number(node, "out_weight", param(m, name.text, "out", x.width, queries, options.out));
    value_tables(m, name.text, &options, kv_heads);
    number(node, "rope_channels", options.rope_channels == options.head_dim ? 0 : options.rope_channels);
    number(node, "qk_scale", options.qk_scale == 1 ? 0 : options.qk_scale);
    number(node, "key_offset", options.key_offset);
    if (options.sharpness.group.id || options.sharpness.init.kind || options.sharpness.init.value != 0)
        number(node, "sharpness", param(m, name.text, "sharpness", options.heads, 1, options.sharpness));
    if (options.out_gate_inputs)
        number(node, "gate",
               gate_param(m, name.text, "out_gate", options.heads, options.out_gate_inputs, options.out_gate));
    return close_node(m, x.width);
}

#endif
