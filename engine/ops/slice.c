// Some of a tensor's channels, and tensors side by side.
#include "engine/formula.h"

enum { MAX_PARTS = 16 };

typedef struct {
    int first;
} SliceNode;

typedef struct {
    int x;
} ConcatPart;

typedef struct {
    int part_count;
    ConcatPart parts[MAX_PARTS];
} ConcatNode;

static int check_slice(const Checker *c, const PlanNode *node)
{
    const SliceNode *a = node->attributes;
    int whole = c->plan->nodes[node->x].width;
    if (a->first % 8 || node->width < 8 || a->first + node->width > whole)
        return fail(c->err, "it takes %d channels from channel %d of %d; use multiples of 8 that lie within them",
                    node->width, a->first, whole);
    return 0;
}

static void slice_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const SliceNode *a = node->attributes;
    state->value = new_activation(w, node->width);
    View from = {w->nodes[node->x].value, a->first, w->plan->nodes[node->x].width};
    copy_columns(w, node->width, (View){.buffer = state->value}, from, (View){0}, "slice");
}

static void slice_backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const SliceNode *a = node->attributes;
    View dx = {own_gradient(w, node->x), a->first, w->plan->nodes[node->x].width};
    copy_columns(w, node->width, dx, (View){.buffer = state->gradient}, dx, "slice backward");
}

static int check_concat(const Checker *c, const PlanNode *node)
{
    const ConcatNode *a = node->attributes;
    int width = 0;
    for (int i = 0; i < a->part_count; i++) {
        if (check_input(c, "part", a->parts[i].x, ANY) < 0)
            return -1;
        width += c->plan->nodes[a->parts[i].x].width;
    }
    return width == node->width ? 0 : fail(c->err, "its parts have %d channels in all, and not %d", width, node->width);
}

static void concat_forward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ConcatNode *a = node->attributes;
    state->value = new_activation(w, node->width);
    View to = {state->value, .stride = node->width};
    for (int i = 0; i < a->part_count; i++) {
        int x = a->parts[i].x, width = w->plan->nodes[x].width;
        copy_columns(w, width, to, (View){.buffer = w->nodes[x].value}, (View){0}, "concat");
        to.first += width;
    }
}

static void concat_backward(Walk *w, const PlanNode *node, NodeState *state)
{
    const ConcatNode *a = node->attributes;
    View from = {state->gradient, .stride = node->width};
    for (int i = 0; i < a->part_count; i++) {
        int x = a->parts[i].x, width = w->plan->nodes[x].width;
        Gradient dx = next_gradient(w, x);
        copy_columns(w, width, (View){.buffer = dx.sum}, from, (View){.buffer = dx.so_far}, "concat backward");
        from.first += width;
    }
}

static const Member slice_members[] = {INT(SliceNode, first, 0, MAX_WIDTH), {0}};
const Op op_slice = {"slice",
                     slice_members,
                     sizeof(SliceNode),
                     .reads_x = true,
                     .check = check_slice,
                     .forward = slice_forward,
                     .backward = slice_backward};

static const Member part_members[] = {TENSOR(ConcatPart, x), {0}};
static const Member concat_members[] = {LIST(ConcatNode, parts, MEMBER_OBJECTS, part_count, MAX_PARTS, part_members),
                                        {0}};
const Op op_concat = {"concat",
                      concat_members,
                      sizeof(ConcatNode),
                      .check = check_concat,
                      .forward = concat_forward,
                      .backward = concat_backward};
