// loss = cross_entropy(softcap(x Whead^T), target). Logits exist for one chunk of tokens at a time, and become their
// own gradient in place, so when training the whole op runs in the backward pass. A head with a formula runs a program
// (plan/head_program.h) in place of the loss kernel.
#include "engine/ops/fp8.h"
#include "plan/head_program.h"

#include <stdlib.h>

static const Member members[] = {
    ID(PlanHead, weight),         NUMBER(PlanHead, softcap, 0, 1e4), INT(PlanHead, extra, 0, 1),
    FORMULA(PlanHead, on_logits), FORMULA(PlanHead, objective),      {0},
};

enum { MAX_HEADS_IN_A_PLAN = 64 };

static bool has_formula(const PlanHead *head)
{
    return head->on_logits || head->objective;
}

static int check(const Checker *c, const PlanNode *node)
{
    const PlanHead *a = node->attributes;
    if (check_weight(c, "matrix", a->weight, c->plan->vocab, c->plan->nodes[node->x].width) < 0)
        return -1;
    int heads = 0;
    for (int id = 1; id <= c->id; id++)
        heads += c->plan->nodes[id].op == node->op;
    if (heads > MAX_HEADS_IN_A_PLAN)
        return fail(c->err, "a model has at most %d heads", MAX_HEADS_IN_A_PLAN);
    if (a->extra && !a->objective)
        return fail(c->err, "an extra head needs an objective");
    if (!a->extra && c->plan->head)
        return fail(c->err, "a model has one head_loss; use extra_head() for the others");
    c->plan->params[a->weight].is_head = true;
    if (!a->extra) {
        c->plan->head = a->weight;
        c->plan->softcap = a->softcap;
    }
    return has_formula(a) ? head_program_check(c, a) : 0;
}

static int64_t flops(const Plan *plan, const PlanNode *node)
{
    return 6 * plan_elements(plan, ((const PlanHead *)node->attributes)->weight);
}

// Enough tokens to fill the tensor cores for dW, which has few tiles and sums over tokens.
enum { CHUNK_ELEMENTS = 1 << 28 };

typedef struct {
    Matrix head;
    Buf x, logits;
    Gradient dx;
    int64_t first, count;
    HeadProgram formulas; // its program is NULL for a head with none
} Chunk;

static void peek(Walk *w, const Chunk *c)
{
    int64_t row = w->peek_position - c->first;
    Backend *backend = w->launcher->backend;
    if (w->peek && row >= 0 && row < c->count)
        backend->download(backend, w->peek, at_element(w, c->logits, row * c->head.rows),
                          (size_t)w->plan->vocab * w->traits.activation_bytes);
}

static void bind(FormulaArgs *args, int slot, void *array, int64_t stride)
{
    if (slot == NO_SLOT)
        return;
    args->arrays[slot] = array;
    args->strides[slot] = stride;
}

// It leaves the padding of each row as it is: 0, as the padding of the weights is.
static void launch_formulas(Walk *w, const Chunk *c)
{
    const HeadProgram *p = &c->formulas;
    FormulaArgs args = {p->program, c->count, .seq = w->plan->seq};
    bind(&args, p->logits, at(w, c->logits), c->head.rows);
    bind(&args, p->result, at(w, c->logits), c->head.rows);
    bind(&args, p->losses, advance(w->inputs->losses, c->first, sizeof(float)), 0);
    for (int later = 0; later <= w->plan->later_targets; later++)
        bind(&args, p->targets[later], advance(w->inputs->targets, later * w->tokens + c->first, sizeof(int32_t)), 0);
    for (int i = 0; i < p->operand_count; i++) {
        const PlanOperand *operand = p->operands[i].is;
        const ParamState *state = &w->params->states[operand->param];
        bind(&args, p->operands[i].value,
             operand->param ? state->master : advance(w->moment->schedules, operand->schedule, sizeof(float)), 0);
        bind(&args, p->operands[i].gradient, state->gradient, 0);
    }
    double bytes = (double)(c->count * c->head.rows) * (double)w->traits.activation_bytes;
    LAUNCH(w->launcher, formula, args, ((Cost){"loss formula", .bytes = p->result == NO_SLOT ? bytes : 2 * bytes}));
}

static LossArgs loss_of(Walk *w, const Chunk *c)
{
    return (LossArgs){.tokens = c->count,
                      .vocab = w->plan->vocab,
                      .stride = c->head.rows,
                      .softcap = (float)w->plan->softcap,
                      .logits = at(w, c->logits),
                      .targets = advance(w->inputs->targets, c->first, sizeof(int32_t)),
                      .losses = advance(w->inputs->losses, c->first, sizeof(float))};
}

static void launch_scores(Walk *w, const Chunk *c)
{
    Cost cost = {"loss", .bytes = (double)(c->count * c->head.rows) * (double)w->traits.activation_bytes};
    LAUNCH(w->launcher, loss, loss_of(w, c), cost);
}

// From x to the logits' gradient. `gradient` is an FP8 buffer for that, or 0.
static void launch_head_and_loss(Walk *w, const Chunk *c, MatmulArgs head, Buf gradient)
{
    head.batch = 1;
    head.scale = 1;
    LossArgs loss = loss_of(w, c);
    loss.gradient_scale = 1 / (float)w->tokens;
    loss.gradient = fp8_bytes(w, gradient);
    loss.gradient8 = fp8_of(w, gradient, FP8_E5M2);
    loss.head = &head;
    double m = (double)head.m, n = (double)head.n, k = (double)head.k;
    double each = gradient ? 1 : (double)w->traits.activation_bytes;
    Cost cost = {gradient ? "head fp8" : "head", 2 * m * n * k, ((m + n) * k + m * n) * each, .fp8 = gradient,
                 .second = "loss"};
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
    if (c->dx.sum && !c->formulas.program) {
        launch_head_and_loss(w, c, matmul, 0);
    } else {
        launch_matmul(w->launcher, "head", matmul);
        (c->formulas.program ? launch_formulas : launch_scores)(w, c);
    }
    peek(w, c);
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
    Operand x = {quantise_rows(w, FP8_E4M3, c->x, c->first, c->count, c->head.cols), FP8_E4M3, .both_ways = true};
    Operand dlogits = {new_fp8(w, c->count * c->head.rows), .format = FP8_E5M2};
    MatmulArgs matmul = fp8_matmul(w, c->count, c->head.rows, c->head.cols, x, (Operand){weights, .format = FP8_E4M3});
    matmul.c = at(w, c->logits);
    launch_head_and_loss(w, c, matmul, dlogits.buffer);
    launch_input_gradient(w, c, "head dx fp8", fp8_input_gradient(w, c->head, weights, c->count, dlogits));
    launch_matmul(w->launcher, "head dW fp8", fp8_weight_gradient(w, c->head, c->count, dlogits, x));
}

static Matrix head_matrix(const Walk *w, const PlanHead *head)
{
    Matrix matrix = matrix_of(w, head->weight);
    matrix.rows = padded_vocab(w->plan);
    return matrix;
}

// It quantises x itself, a chunk at a time.
static Needs needs(const Walk *w, const PlanNode *node)
{
    Matrix head = head_matrix(w, node->attributes);
    return (Needs){head.cols,
                   .fp8_weights[0] = !has_formula(node->attributes) && fp8_suits(w, head) ? head : (Matrix){0}};
}

static void run(Walk *w, const PlanNode *node, Gradient dx)
{
    const PlanHead *a = node->attributes;
    Chunk c = {head_matrix(w, a), w->nodes[node->x].value, .dx = dx};
    int64_t chunks = (w->tokens * c.head.rows + CHUNK_ELEMENTS - 1) / CHUNK_ELEMENTS;
    int64_t most = ((w->tokens + chunks - 1) / chunks + 255) / 256 * 256;
    c.logits = new_bytes(w, (size_t)(most * c.head.rows) * w->traits.activation_bytes);
    HeadPass pass = dx.sum ? HEAD_TRAINING : w->peek ? HEAD_LOGITS : HEAD_SCORING;
    if (pass == HEAD_TRAINING ? has_formula(a) : a->on_logits != NULL)
        c.formulas = head_program(w->plan, a, pass, w->tokens);
    Buf weights = fp8_weights(w, node, 0);
    for (; c.first < w->tokens; c.first += most) {
        c.count = w->tokens - c.first < most ? w->tokens - c.first : most;
        if (weights)
            run_chunk_fp8(w, &c, weights);
        else
            run_chunk(w, &c);
    }
    free(c.formulas.program);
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

const Op op_head_loss = {"head_loss",    members,        sizeof(PlanHead), .reads_x = true,    .is_loss = true,
                         .check = check, .flops = flops, .needs = needs,   .forward = forward, .backward = backward};
