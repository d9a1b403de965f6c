// Norms, sums and dense layers.
#ifndef OPS_DEFINITIONS

// x / rms(x). It is free straight after mix.
Tensor norm(Model *m, Tensor x);

// A weighted sum of tensors, such as earlier layers' results:  mix(m, {x, keep}, {x0, skip}, {y, .scale = -0.5})
typedef struct {
    Tensor x;
    Param weight; // a learned scalar, if any
    double scale; // a constant; 1 if left out
} Term;
#define mix(m, ...) mix_terms(m, (Term[]){__VA_ARGS__}, sizeof((Term[]){__VA_ARGS__}) / sizeof(Term))
Tensor mix_terms(Model *m, const Term *terms, int count);

// x W^T
typedef struct {
    const char *name;
    int width;
    Weights weights;
    Tensor add_to;
    Formula on_result; // of y, which is x W^T, before add_to:  formula("silu(y + bias)", bias)
} Linear;
Tensor linear(Model *m, Tensor x, Linear options);

// activation(x Wup^T) Wdown^T
typedef struct {
    const char *name;
    int hidden;
    Weights up, down;
    Tensor add_to;
    Activation activation; // RELU2, not gated, is the fastest
    bool gated;            // multiplies the activation by x Wlinear^T, which starts like `up`: SwiGLU, with SILU
    // In place of `activation`, and nearly as fast. It has x, which is x Wup^T, and if gated y, which is x Wlinear^T:
    // formula("gelu(x) * y")
    Formula activation_formula;
} Mlp;
Tensor mlp(Model *m, Tensor x, Mlp options);

#else

Tensor norm(Model *m, Tensor x)
{
    open_node(m, "norm", NULL, x, none);
    return close_node(m, x.width);
}

static Tensor mix_node(Model *m, const Term *terms, int count)
{
    open_node(m, "mix", NULL, none, none);
    List list = {.stream = m->nodes.stream};
    fputs(",\"terms\":[", list.stream);
    for (int i = 0; i < count; i++) {
        open_item(&list, "term");
        number(&list, "x", terms[i].x.id);
        number(&list, "weight", terms[i].weight.id);
        // A scale that the source wrote as 0 arrives as -0.0 (written.h).
        number(&list, "scale", terms[i].scale != 0 || signbit(terms[i].scale) ? terms[i].scale : 1);
        close_item(&list);
    }
    fputc(']', list.stream);
    return close_node(m, count > 0 ? terms[0].x.width : 0);
}

// A node holds MAX_TERMS, so a longer sum is a chain, each link of which starts from the one before.
Tensor mix_terms(Model *m, const Term *terms, int count)
{
    Term link[MAX_TERMS] = {0};
    int used = 0;
    for (int i = 0; i < count; i++) {
        if (used == MAX_TERMS) {
            link[0] = (Term){.x = mix_node(m, link, used)};
            used = 1;
        }
        link[used++] = terms[i];
    }
    return mix_node(m, link, used);
}

Tensor linear(Model *m, Tensor x, Linear options)
{
    Name name = open_node(m, "linear", options.name, x, options.add_to);
    number(&m->nodes, "weight", param(m, name.text, "weight", options.width, x.width, options.weights));
    formula_member(&m->nodes, "on_result", &options.on_result);
    return close_node(m, options.width);
}

Tensor mlp(Model *m, Tensor x, Mlp options)
{
    Name name = open_node(m, "mlp", options.name, x, options.add_to);
    number(&m->nodes, "weight", param(m, name.text, "up", options.hidden, x.width, options.up));
    if (options.gated)
        param(m, name.text, "linear", options.hidden, x.width, options.up);
    number(&m->nodes, "gated", options.gated);
    if (options.activation_formula.text && options.activation != RELU2)
        refuse("%s: it has both an activation and an activation_formula; leave one out", name.text);
    if (!options.activation_formula.text && (options.activation != RELU2 || options.gated))
        options.activation_formula = formula(activation_text(options.activation, options.gated));
    formula_member(&m->nodes, "activation_formula", &options.activation_formula);
    number(&m->nodes, "out_weight", param(m, name.text, "down", x.width, options.hidden, options.down));
    return close_node(m, x.width);
}

#endif
