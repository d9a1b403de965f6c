// Ops that mix tokens.
#ifndef OPS_DEFINITIONS

// v += 2 sigmoid(x[gate_first : gate_first + gate_inputs] Wgate^T) * embed(table), with a gate for each key-value head
typedef struct {
    Param table; // as wide as v
    int gate_inputs;
    Weights gate;
    int gate_first; // a multiple of 8
} ValueTable;

// Projects x to q, k and v; applies rope, QK norm and value tables; attends; and projects back to x's width.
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
    int rope_channels;   // how many turn, in pairs (j, j + head_dim / 2) from j = 0; 0 is all
    double qk_scale;     // multiplies the scores' usual 1 / sqrt(head_dim); 0 is 1
    Weights sharpness;   // if given, each head's q is multiplied by exp of a learned value
    int key_offset;      // this many channels of a key, those that turn slowest, are the previous key's
    int out_gate_inputs; // if not 0, each head's result is multiplied by 2 sigmoid(x[:out_gate_inputs] W^T)
    Weights out_gate;
    int value_dim;         // of a head of v, up to 128; 0 is head_dim
    Weights v;             // if given, v's own in place of qkv
    bool within_documents; // a query sees only its own document, which is also faster
    Param sinks;           // a vector() of one more score for each head's softmax, whose value is 0
    // These change q, k and v just before attending, and the heads' results y just after. Reductions run over a head.
    //   a.on_heads = formula("norm(y)");   a.on_v = formula("lerp(v, v0, s)", v0, s);
    Formula on_q, on_k, on_v, on_heads;
    Tensor *give_v; // if given, it is set to the v that was attended to, which must then be used:  a.give_v = &v0;
} Attention;
Tensor attention(Model *m, Tensor x, Attention a);

// The heads' results side by side, for your own q, k and v, which may be one tensor. It needs head_dim, and finds
// heads, kv_heads and value_dim from the widths. It takes no values, qkv, v, out, out_gate, add_to or give_v.
//   y = attend_to(m, q, k, v, (Attention){.head_dim = 64, .rope_base = 1e4, .qk_norm = true});
Tensor attend_to(Model *m, Tensor q, Tensor k, Tensor v, Attention a);

// h[t] = a[t] * h[t - 1] + b[t] for each channel, from 0 at the start of a row, or of each document. a and b have one
// width; keep a in 0..1.   h = scan(m, a, compute(m, "(1 - a) * x", a, x), true);
Tensor scan(Model *m, Tensor a, Tensor b, bool within_documents);

#else

static bool weights_given(Weights weights)
{
    return weights.group.id || weights.init.kind || weights.init.value != 0;
}

// `first` changes the place's value `own`, and then the user's formula, if there is one, reads the result.
// `first` has at most one operand.
static Formula chained(const char *own, Formula first, Formula user)
{
    if (!user.text)
        return first;
    size_t size = strlen(first.text) + strlen(user.text) + strlen(user.spelling) + 16;
    char *text = malloc(size), *spelling = malloc(size);
    require(text && spelling, "out of memory");
    snprintf(text, size, "%s = %s; %s", own, first.text, user.text);
    snprintf(spelling, size, "%s%s", user.spelling, operand_count(&first) ? ", operand" : "");
    user.text = text;
    user.spelling = spelling;
    if (operand_count(&first))
        user.operands[operand_count(&user) - 1] = first.operands[0];
    return user;
}

// plan/migrate_attention.c has the same texts as this and the output gate, and plan/formula_forms.c has the offset's.
static void define_adjustments(Model *m, const char *name, Attention *a)
{
    static char shifted[128];
    if (weights_given(a->sharpness)) {
        Param sharpness = {param(m, name, "sharpness", a->heads, 1, a->sharpness)};
        a->on_q = chained("q", formula("q * exp(sharpness)", named("sharpness", sharpness)), a->on_q);
    }
    if (!a->key_offset)
        return;
    require(a->key_offset > 0 && a->key_offset % 2 == 0 && a->key_offset <= a->head_dim,
            "%s: key_offset is %d channels; use an even number up to head_dim, %d", name, a->key_offset, a->head_dim);
    snprintf(shifted, sizeof shifted, "channel() - %d * floor((channel() + 0.5) / %d) < %d ? k : prev(k)",
             a->head_dim / 2, a->head_dim / 2, (a->head_dim - a->key_offset) / 2);
    a->on_k = chained("k", formula(shifted), a->on_k);
}

static void attention_core(Model *m, const Attention *a)
{
    List *node = &m->nodes;
    number(node, "heads", a->heads);
    number(node, "kv_heads", a->kv_heads);
    number(node, "head_dim", a->head_dim);
    number(node, "value_dim", a->value_dim == a->head_dim ? 0 : a->value_dim);
    number(node, "window", a->window >= m->seq ? 0 : a->window);
    number(node, "rope_base", a->rope_base);
    number(node, "qk_norm", a->qk_norm);
    number(node, "rope_channels", a->rope_channels == a->head_dim ? 0 : a->rope_channels);
    number(node, "qk_scale", a->qk_scale == 1 ? 0 : a->qk_scale);
    number(node, "within_documents", a->within_documents);
    number(node, "sinks", a->sinks.id);
    formula_member(node, "on_q", &a->on_q);
    formula_member(node, "on_k", &a->on_k);
    formula_member(node, "on_v", &a->on_v);
    formula_member(node, "on_heads", &a->on_heads);
}

static void value_tables(Model *m, const ValueTable *values, const int *gate_ids)
{
    List list = {.stream = m->nodes.stream};
    fputs(",\"values\":[", list.stream);
    for (int i = 0; i < 4; i++) {
        if (!values[i].table.id)
            continue;
        open_item(&list, "value");
        number(&list, "table", values[i].table.id);
        number(&list, "gate", gate_ids[i]);
        number(&list, "gate_first", values[i].gate_first);
        close_item(&list);
    }
    fputc(']', list.stream);
}

Tensor attention(Model *m, Tensor x, Attention a)
{
    static const char *const gate_names[] = {"gate", "gate1", "gate2", "gate3"};
    a.name = a.name ? a.name : "attn";
    a.kv_heads = a.kv_heads ? a.kv_heads : a.heads;
    a.value_dim = a.value_dim ? a.value_dim : a.head_dim;
    Name name = join(m->scope.text, a.name);
    int weight = param(m, name.text, "q", a.heads * a.head_dim, x.width, a.qkv), gate_ids[4] = {0};
    param(m, name.text, "k", a.kv_heads * a.head_dim, x.width, a.qkv);
    param(m, name.text, "v", a.kv_heads * a.value_dim, x.width, weights_given(a.v) ? a.v : a.qkv);
    int out_weight = param(m, name.text, "out", x.width, a.heads * a.value_dim, a.out);
    for (int i = 0; i < 4; i++)
        if (a.values[i].table.id)
            gate_ids[i] =
                gate_param(m, name.text, gate_names[i], a.kv_heads, a.values[i].gate_inputs, a.values[i].gate);
    define_adjustments(m, name.text, &a);
    if (a.out_gate_inputs) {
        int gate_id = gate_param(m, name.text, "out_gate", a.heads, a.out_gate_inputs, a.out_gate);
        Tensor out_gate = gates_node(m, a.name, x, gate_id, (Gates){.count = a.heads});
        a.on_heads = chained("y", formula("y * out_gate", named("out_gate", out_gate)), a.on_heads);
    }

    open_node(m, "attention", a.name, x, a.add_to);
    attention_core(m, &a);
    number(&m->nodes, "weight", weight);
    number(&m->nodes, "out_weight", out_weight);
    value_tables(m, a.values, gate_ids);
    Tensor y = close_node(m, x.width);
    if (a.give_v) {
        open_node(m, "attention_values", join(a.name, "give_v").text, y, none);
        *a.give_v = close_node(m, a.kv_heads * a.value_dim);
    }
    return y;
}

Tensor attend_to(Model *m, Tensor q, Tensor k, Tensor v, Attention a)
{
    a.name = a.name ? a.name : "attend_to";
    Name name = join(m->scope.text, a.name);
    bool has_tables = a.values[0].table.id || a.values[1].table.id || a.values[2].table.id || a.values[3].table.id;
    require(
        !has_tables && !weights_given(a.qkv) && !weights_given(a.v) && !weights_given(a.out) && !a.out_gate_inputs &&
            !a.add_to.id && !a.give_v,
        "%s: attend_to() has no projections, so leave out values, qkv, v, out, out_gate, add_to and give_v, and use "
        "linear() before and after it",
        name.text);
    require(a.head_dim > 0 && q.width >= a.head_dim && k.width >= a.head_dim && q.width % a.head_dim == 0 &&
                k.width % a.head_dim == 0,
            "%s: head_dim is %d; it must divide the widths of q and k, %d and %d", name.text, a.head_dim, q.width,
            k.width);
    a.heads = a.heads ? a.heads : q.width / a.head_dim;
    a.kv_heads = a.kv_heads ? a.kv_heads : k.width / a.head_dim;
    a.value_dim = a.value_dim ? a.value_dim : v.width / a.kv_heads;
    define_adjustments(m, name.text, &a);
    open_node(m, "attend", a.name, none, none);
    attention_core(m, &a);
    number(&m->nodes, "q", q.id);
    number(&m->nodes, "k", k.id);
    number(&m->nodes, "v", v.id);
    return close_node(m, a.heads * a.value_dim);
}

Tensor scan(Model *m, Tensor a, Tensor b, bool within_documents)
{
    open_node(m, "scan", NULL, none, none);
    number(&m->nodes, "a", a.id);
    number(&m->nodes, "b", b.id);
    number(&m->nodes, "within_documents", within_documents);
    return close_node(m, b.width);
}

#endif
