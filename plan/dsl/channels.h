// Ops that work on one token's channels.
#ifndef OPS_DEFINITIONS

// Channels first to first + width - 1 of x; and up to 16 tensors side by side. Each is a copy, in multiples of 8.
Tensor slice(Model *m, Tensor x, int first, int width);
#define concat(m, ...) concat_tensors(m, (Tensor[]){__VA_ARGS__}, sizeof((Tensor[]){__VA_ARGS__}) / sizeof(Tensor))
Tensor concat_tensors(Model *m, const Tensor *parts, int count);

// A few values for each token, 2 sigmoid(x[first : first + inputs] W^T), which only a formula can take, as one for each
// of `count` groups of its channels. Zero weights give 1.
//   Tensor g = gates(m, x, (Gates){"g", .count = heads, .inputs = 32, .weights = w});  y = compute(m, "g * y", g, y);
typedef struct {
    const char *name;
    int count;         // up to 64; 0 is one
    int first, inputs; // multiples of 8; 0 inputs are all from `first` on, and up to 128 are nearly free
    Weights weights;
    bool raw; // just x W^T
} Gates;
Tensor gates(Model *m, Tensor x, Gates options);

// Short forms of compute(), a pass each; one longer formula is faster than several. `gain` is a vector().
typedef enum { RELU2, GELU, SILU, RELU, SIGMOID, TANH } Activation; // RELU2 is relu(x)^2
Tensor unary(Model *m, Tensor x, Activation activation);
Tensor mul(Model *m, Tensor x, Tensor y);
Tensor times(Model *m, Tensor x, Param gain);      // gain * x
Tensor norm_times(Model *m, Tensor x, Param gain); // gain * norm(x)
Tensor shift(Model *m, Tensor x, int by);          // prev(x, by)
// gates(from) * gain * prev(x, shift) + add_to
typedef struct {
    const char *name;
    Tensor from; // x, if left out
    int inputs, groups;
    Weights weights;
    Param gain; // if any
    int shift;
    Tensor add_to;
} Gate;
Tensor gate(Model *m, Tensor x, Gate options);

#else

Tensor slice(Model *m, Tensor x, int first, int width)
{
    open_node(m, "slice", NULL, x, none);
    number(&m->nodes, "first", first);
    return close_node(m, width);
}

Tensor concat_tensors(Model *m, const Tensor *parts, int count)
{
    open_node(m, "concat", NULL, none, none);
    List list = {.stream = m->nodes.stream};
    int width = 0;
    fputs(",\"parts\":[", list.stream);
    for (int i = 0; i < count; i++) {
        open_item(&list, "part");
        number(&list, "x", parts[i].id);
        close_item(&list);
        width += parts[i].width;
    }
    fputc(']', list.stream);
    return close_node(m, width);
}

// With no weight, the gates are made of x's own first channels.
static Tensor gates_node(Model *m, const char *name, Tensor x, int weight, Gates options)
{
    open_node(m, "gates", name, x, none);
    number(&m->nodes, "weight", weight);
    number(&m->nodes, "first", options.first);
    number(&m->nodes, "raw", options.raw);
    return close_node(m, options.count);
}

Tensor gates(Model *m, Tensor x, Gates options)
{
    enum { MOST_INPUTS = 128 }; // of the gate kernels; more take a matmul
    const char *name = options.name ? options.name : "gates";
    int inputs = options.inputs ? options.inputs : x.width - options.first;
    options.count = options.count ? options.count : 1;
    if (inputs <= MOST_INPUTS) {
        Name full = join(m->scope.text, name);
        return gates_node(m, name, x, gate_param(m, full.text, "weight", options.count, inputs, options.weights),
                          options);
    }
    if (options.first || inputs != x.width)
        x = slice(m, x, options.first, inputs);
    options.first = 0;
    x = linear(m, x, (Linear){name, (options.count + 7) / 8 * 8, .weights = options.weights});
    return gates_node(m, name, x, 0, options);
}

static const char *activation_text(Activation activation, bool gated)
{
    static const char *const texts[][2] = {
        {"square(relu(x))", "square(relu(x)) * y"},
        {"gelu(x)", "gelu(x) * y"},
        {"silu(x)", "silu(x) * y"},
        {"relu(x)", "relu(x) * y"},
        {"sigmoid(x)", "sigmoid(x) * y"},
        {"tanh(x)", "tanh(x) * y"},
    };
    if ((unsigned)activation > TANH)
        refuse("activation %d does not exist; use RELU2, GELU, SILU, RELU, SIGMOID or TANH", activation);
    return texts[activation][gated];
}

Tensor unary(Model *m, Tensor x, Activation activation)
{
    return compute_node(m, "unary", &formula(activation_text(activation, false), x), x.width);
}

Tensor mul(Model *m, Tensor x, Tensor y)
{
    return compute_node(m, "mul", &formula("x * y", x, y), x.width);
}

Tensor times(Model *m, Tensor x, Param gain)
{
    return compute_node(m, "times", &formula("gain * x", x, gain), x.width);
}

Tensor norm_times(Model *m, Tensor x, Param gain)
{
    return compute_node(m, "norm_times", &formula("gain * norm(x)", x, gain), x.width);
}

Tensor shift(Model *m, Tensor x, int by)
{
    return compute_node(m, "shift", &formula("prev(x, by)", x, by), x.width);
}

Tensor gate(Model *m, Tensor x, Gate options)
{
    const char *name = options.name ? options.name : "gate";
    if (options.inputs < 1)
        refuse("%s: a gate has %d inputs; give it a multiple of 8, such as 32", name, options.inputs);
    Gates from = {name, options.groups, .inputs = options.inputs, .weights = options.weights};
    Tensor g = gates(m, options.from.id ? options.from : x, from);
    FormulaOperand gain = options.gain.id ? operand_of_param(options.gain) : operand_of_number(1);
    FormulaOperand add = options.add_to.id ? operand_of_tensor(options.add_to) : operand_of_number(0);
    return compute_node(m, name, &formula("g * gain * prev(x, shift) + add", x, g, gain, options.shift, add), x.width);
}

#endif
