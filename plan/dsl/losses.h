// The head and the loss.
#ifndef OPS_DEFINITIONS

// cross_entropy(softcap * tanh(x Whead^T / softcap), next token). It ends the model.
typedef struct {
    double softcap; // 0 is none
    Weights weights;
    Param tied; // a table() to use as Whead, in place of weights
} HeadLoss;
void head_loss(Model *m, Tensor x, HeadLoss options);

#else

void head_loss(Model *m, Tensor x, HeadLoss options)
{
    open_node(m, "head_loss", "head", x, none);
    number(&m->nodes, "softcap", options.softcap);
    number(&m->nodes, "weight",
           options.tied.id ? options.tied.id : param(m, m->scope.text, "head", m->vocab, x.width, options.weights));
    close_node(m, 0);
}

#endif
