// Ops that work channel by channel.
#ifndef OPS_DEFINITIONS

// gain * x, and gain * norm(x), with a vector() for the gain
Tensor times(Model *m, Tensor x, Param gain);
Tensor norm_times(Model *m, Tensor x, Param gain);

// x as it was `by` tokens earlier, or 0 before the row's start
Tensor shift(Model *m, Tensor x, int by);

// 2 sigmoid(from[:inputs] W^T) * gain * shift(x) + add_to, in one pass. Zero weights give a gate of 1.
typedef struct {
    const char *name;
    Tensor from; // x, if left out
    int inputs;  // a multiple of 8 up to 128
    int groups;  // equal parts of x, each with its own gate; 0 is one
    Weights weights;
    Param gain; // a vector(), if any
    int shift;
    Tensor add_to;
} Gate;
Tensor gate(Model *m, Tensor x, Gate options);

// Channel by channel. Each is a pass over memory of its own, so prefer an op that does the same on its way.
typedef enum { RELU2, GELU, SILU, RELU, SIGMOID, TANH } Activation; // RELU2 is relu(x)^2
Tensor unary(Model *m, Tensor x, Activation activation);
Tensor mul(Model *m, Tensor x, Tensor y);

#else

static Tensor gained(Model *m, const char *op, Tensor x, Param gain, bool normalise)
{
    Name name = open_node(m, "scale", op, x, none);
    if (!gain.id)
        refuse("%s: it needs a vector()", name.text);
    number(&m->nodes, "gain", gain.id);
    number(&m->nodes, "normalise", normalise);
    return close_node(m, x.width);
}

Tensor times(Model *m, Tensor x, Param gain)
{
    return gained(m, "times", x, gain, false);
}

Tensor norm_times(Model *m, Tensor x, Param gain)
{
    return gained(m, "norm_times", x, gain, true);
}

Tensor shift(Model *m, Tensor x, int by)
{
    open_node(m, "scale", "shift", x, none);
    number(&m->nodes, "shift", by);
    return close_node(m, x.width);
}

Tensor gate(Model *m, Tensor x, Gate options)
{
    Name name = open_node(m, "scale", options.name ? options.name : "gate", x, options.add_to);
    int groups = options.groups ? options.groups : 1;
    number(&m->nodes, "other", options.from.id ? options.from.id : x.id);
    number(&m->nodes, "gate", gate_param(m, name.text, "weight", groups, options.inputs, options.weights));
    number(&m->nodes, "gain", options.gain.id);
    number(&m->nodes, "shift", options.shift);
    return close_node(m, x.width);
}

static void activation_word(Model *m, Name name, Activation activation)
{
    static const char *const words[] = {"relu2", "gelu", "silu", "relu", "sigmoid", "tanh"};
    if ((unsigned)activation > TANH)
        refuse("%s: activation %d does not exist; use RELU2, GELU, SILU, RELU, SIGMOID or TANH", name.text, activation);
    if (activation != RELU2)
        word(&m->nodes, "activation", words[activation]);
}

Tensor unary(Model *m, Tensor x, Activation activation)
{
    activation_word(m, open_node(m, "activate", "unary", x, none), activation);
    return close_node(m, x.width);
}

Tensor mul(Model *m, Tensor x, Tensor y)
{
    Name name = open_node(m, "activate", "mul", x, none);
    if (!y.id)
        refuse("%s: it needs two tensors", name.text);
    word(&m->nodes, "activation", "identity");
    number(&m->nodes, "other", y.id);
    return close_node(m, x.width);
}

#endif
