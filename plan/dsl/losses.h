// The head and the losses.
#ifndef OPS_DEFINITIONS

// z = x Whead^T, then on_logits, then softcap * tanh(z / softcap). The model's one head_loss is scored and printed as
// cross_entropy(z, next token). These two formulas take no Tensor, prev(), position() or mask(); their channels are the
// vocabulary, so a vector() of vocabulary_size(m) is a bias.
typedef struct {
    double softcap; // 0 is none
    Weights weights;
    Param tied;        // a table() to use as Whead, in place of weights
    Formula on_logits; // of z:  formula("s * z", s)
    // What training minimises, if not "loss". It has the final z; target, which is 1 at the next token and else 0;
    // loss; and loss2 to loss8, the cross-entropies of the tokens 2 to 8 ahead, or 0 past the document's end.
    //     formula("loss + 1e-4 * square(logsumexp(z)) + w * loss2", w)
    Formula objective;
} HeadLoss;
void head_loss(Model *m, Tensor x, HeadLoss options);
// Training adds these, and scoring leaves them out. To share head_loss's weights, name it "head" in the same scope.
//     extra_head(m, "ahead", norm(m, h), (HeadLoss){15, weights, .objective = formula("0.3 * loss2")});
void extra_head(Model *m, const char *name, Tensor x, HeadLoss options);
// The mean over tokens and channels:  penalty(m, formula("1e-3 * square(x)", x));
void penalty(Model *m, Formula formula);

#else

static void head_node(Model *m, const char *name, Tensor x, const HeadLoss *options, bool extra)
{
    if (!name)
        refuse("extra_head() needs a name, such as \"ahead\"");
    open_node(m, "head_loss", name, x, none);
    number(&m->nodes, "softcap", options->softcap);
    number(&m->nodes, "weight",
           options->tied.id ? options->tied.id : param(m, m->scope.text, name, m->vocab, x.width, options->weights));
    number(&m->nodes, "extra", extra);
    formula_member(&m->nodes, "on_logits", &options->on_logits);
    formula_member(&m->nodes, "objective", &options->objective);
    close_node(m, 0);
}

void head_loss(Model *m, Tensor x, HeadLoss options)
{
    head_node(m, "head", x, &options, false);
}

void extra_head(Model *m, const char *name, Tensor x, HeadLoss options)
{
    if (!options.objective.text)
        options.objective = formula("loss");
    head_node(m, name, x, &options, true);
}

void penalty(Model *m, Formula formula)
{
    int width = widest_operand(m, &formula);
    if (width == 0)
        refuse("line %d: a penalty needs a tensor or a parameter among its operands", formula.line);
    open_node(m, "penalty", NULL, none, none);
    number(&m->nodes, "channels", width % 8 ? 8 * width : width);
    formula_member(&m->nodes, "formula", &formula);
    close_node(m, 0);
}

#endif
