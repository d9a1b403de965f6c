// loss = cross_entropy(softcap(x Whead^T), target). Logits exist for one chunk of tokens at a time, and become their
// own gradient in place, so when training the whole op runs in the backward pass.
#include "engine/ops/fp8.h"

typedef struct {
    int weight;
    double softcap;
} HeadLossNode;

static const Member members[] = {
    ID(HeadLossNode, weight),
    NUMBER(HeadLossNode, softcap, 0, 1e4),
    {0},
};

static int check(const Checker *c, const PlanNode *node)
{
    const HeadLossNode *a = node->attributes;
    if (check_weight(c, "matrix", a->weight, c->plan->vocab, c->plan->nodes[node->x].width) < 0)
        return -1;
    if (c->plan->head)
        return fail(c->err, "a model has one head_loss");
    c->plan->params[a->weight].is_head = true;
    c->plan->head = a->weight;
    c->plan->softcap = a->softcap;
    return 0;
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    (void)node;
    return 6 * plan_elements(plan, plan->head);
}

// Enough tokens to fill the tensor cores for dW, which has few tiles and sums over tokens.
enum { CHUNK_ELEMENTS = 1 << 28 };

static void peek(Walk *w, const LossArgs *chunk, int64_t first)
{
    int64_t row = w->peek_position - first;
    size_t each = w->traits.activation_bytes;
    Backend *backend = w->launcher->backend;
    if (w->peek && row >= 0 && row < chunk->tokens)
        backend->download(backend, w->peek, advance(chunk->logits, row * chunk->stride, each), chunk->vocab * each);
}

typedef struct {
    Matrix head;
    Buf x, logits;
    Gradient dx;
    int64_t first, count;
} Chunk;

// `gradient` is an FP8 buffer for the logits' gradient, or 0.
static void launch_loss(Walk *w, const Chunk *c, Buf gradient)
{
    LossArgs loss = {.tokens = c->count,
                     .vocab = w->plan->vocab,
                     .stride = c->head.rows,
                     .softcap = (float)w->plan->softcap,
                     .gradient_scale = c->dx.sum ? 1 / (float)w->tokens : 0,
                     .logits = at(w, c->logits),
                     .targets = advance(w->inputs->targets, c->first, sizeof(int32_t)),
                     .losses = advance(w->inputs->losses, c->first, sizeof(float)),
                     .gradient = fp8_bytes(w, gradient),
                     .gradient8 = fp8_of(w, gradient, FP8_E5M2)};
    peek(w, &loss, c->first);
    size_t each = w->traits.activation_bytes, written = gradient ? 1 : c->dx.sum ? each : 0;
    Cost cost = {"loss", .bytes = (double)(c->count * c->head.rows) * (double)(each + written)};
    LAUNCH(w->launcher, loss, loss, cost);
}

static void launch_input_gradient(Walk *w, const Chunk *c, const char *label, MatmulArgs matmul)
{
    matmul.m = c->count;
    matmul.c = at_element(w, c->dx.sum, c->first * c->head.cols);
    matmul.add = at_element(w, c->dx.so_far, c->first * c->head.cols);
    launch_matmul(w->launcher, label, matmul);
}

static void run_chunk(Walk *w, const Chunk *c)
{
    MatmulArgs matmul = matmul_forward(w, c->head, c->x, c->logits, 0);
    matmul.m = c->count;
    matmul.a = at_element(w, c->x, c->first * c->head.cols);
    launch_matmul(w->launcher, "head", matmul);
    launch_loss(w, c, 0);
    if (!c->dx.sum)
        return;
    launch_input_gradient(w, c, "head dx", matmul_input_gradient(w, c->head, c->logits, c->dx));
    matmul = matmul_weight_gradient(w, c->head, c->logits, c->x);
    matmul.k = c->count;
    matmul.b = at_element(w, c->x, c->first * c->head.cols);
    launch_matmul(w->launcher, "head dW", matmul);
}

static void run_chunk_fp8(Walk *w, const Chunk *c, Buf weights)
{
    Operand x = {quantise_rows(w, FP8_E4M3, c->x, c->first, c->count, c->head.cols), FP8_E4M3};
    Operand dlogits = {new_fp8(w, c->count * c->head.rows), FP8_E5M2};
    MatmulArgs matmul = fp8_matmul(w, c->count, c->head.rows, c->head.cols, x, (Operand){weights, FP8_E4M3});
    matmul.c = at(w, c->logits);
    launch_matmul(w->launcher, "head fp8", matmul);
    launch_loss(w, c, dlogits.buffer);
    launch_input_gradient(w, c, "head dx fp8", fp8_input_gradient(w, c->head, weights, c->count, dlogits));
    launch_matmul(w->launcher, "head dW fp8", fp8_weight_gradient(w, c->head, c->count, dlogits, x));
}

static void run(Walk *w, const PlanNode *node, Gradient dx)
{
    const HeadLossNode *a = node->attributes;
    Chunk c = {matrix_of(w, a->weight), w->nodes[node->x].value, .dx = dx};
    c.head.rows = padded_vocab(w->plan);
    int64_t chunks = (w->tokens * c.head.rows + CHUNK_ELEMENTS - 1) / CHUNK_ELEMENTS;
    int64_t most = ((w->tokens + chunks - 1) / chunks + 255) / 256 * 256;
    c.logits = new_bytes(w, (size_t)(most * c.head.rows) * w->traits.activation_bytes);
    Buf weights = fp8_suits(w, c.head) ? quantise_weights(w, c.head) : 0;
    for (; c.first < w->tokens; c.first += most) {
        c.count = w->tokens - c.first < most ? w->tokens - c.first : most;
        if (weights)
            run_chunk_fp8(w, &c, weights);
        else
            run_chunk(w, &c);
    }
}

static void forward(Walk *w, const PlanNode *node, NodeState *state)
{
    (void)state;
    if (!w->backward)
        run(w, node, (Gradient){0});
}

static void backward(Walk *w, const PlanNode *node, NodeState *state)
{
    (void)state;
    run(w, node, next_gradient(w, node->x));
}

const Op op_head_loss = {"head_loss",    members,        sizeof(HeadLossNode), .reads_x = true,     .is_loss = true,
                         .check = check, .flops = flops, .forward = forward,   .backward = backward};
