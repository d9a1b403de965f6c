// What attention() and attend() share: the way from rows of qkv, after rope and QK norm, to the heads' results and
// back.
#pragma once

#include "engine/formula.h"
#include "engine/ops/fp8.h"

enum { PART_Q, PART_K, PART_V, PART_COUNT };

// The first member of both ops' attributes.
typedef struct {
    int heads, kv_heads, head_dim, value_dim, window, qk_norm, rope_channels, within_documents, sinks;
    double rope_base, qk_scale;
    PlanFormula *on_q, *on_k, *on_v, *on_heads;
    // Found by the check: on_q is a gain for each head, which the QK norm applies.
    bool has_gains;
    PlanFormula gains;
    int key_offset;     // and on_k is the offset of this many channels, whose way back the norm's pass takes
    bool can_make_dots; // and on_heads, if there is one, can store AttentionArgs.dots on its way back
} AttentionCore;

// clang-format off
#define ATTENTION_CORE_MEMBERS                       \
    INT(AttentionCore, heads, 0, MAX_GATES),         \
    INT(AttentionCore, kv_heads, 0, MAX_GATES),      \
    INT(AttentionCore, head_dim, 0, MAX_WIDTH),      \
    INT(AttentionCore, value_dim, 0, MAX_WIDTH),     \
    INT(AttentionCore, window, 0, 1 << 20),          \
    INT(AttentionCore, qk_norm, 0, 1),               \
    NUMBER(AttentionCore, rope_base, 0, 1e9),        \
    INT(AttentionCore, rope_channels, 0, MAX_WIDTH), \
    NUMBER(AttentionCore, qk_scale, 0, 1e3),         \
    INT(AttentionCore, within_documents, 0, 1),      \
    ID(AttentionCore, sinks),                        \
    FORMULA(AttentionCore, on_q),                    \
    FORMULA(AttentionCore, on_k),                    \
    FORMULA(AttentionCore, on_v),                    \
    FORMULA(AttentionCore, on_heads)
// clang-format on

// In a node's `kept`. Of a part that has a formula, KEPT_APART + part is the form that is not in qkv: queries and
// values before it, and keys after it.
enum { KEPT_QKV, KEPT_RSTD, KEPT_OUT, KEPT_LSE, KEPT_GAINS, KEPT_APART, KEPT_CORE_COUNT = KEPT_APART + PART_COUNT };

int core_check(const Checker *c, AttentionCore *a);
int64_t core_flops(const Plan *plan, const AttentionCore *a);

int core_part_width(const AttentionCore *a, int part);
int core_qkv_width(const AttentionCore *a);
int core_result_width(const AttentionCore *a);
View core_part(const AttentionCore *a, Buf qkv, int part);

// Works out any gains, and makes new buffers for qkv and rstd. The op then fills them, by the layout or a part at a
// time.
void core_start(Walk *w, const AttentionCore *a, NodeState *state);
HeadLayout core_layout(Walk *w, const AttentionCore *a, const NodeState *state);
void core_turn(Walk *w, const AttentionCore *a, const NodeState *state, int part, Buf from); // the rope and the norm
// Applies on_q, on_k and on_v.
void core_apply_formulas(Walk *w, const AttentionCore *a, NodeState *state);
// Gives the heads' results, after on_heads.
Buf core_forward(Walk *w, const AttentionCore *a, NodeState *state);

// The way from the gradient of the heads' results to that of attention's own, and to its dots if the backend reads
// them. The op runs the formula's backward pass at the site, unless there is no formula. Only a `fused` one is made for
// the dots alone.
typedef struct {
    const PlanFormula *formula;
    FormulaSite site;
    Buf dout;
} HeadsGradient;
HeadsGradient core_heads_gradient(Walk *w, const AttentionCore *a, const NodeState *state, Buf dresults, bool fused);
// Gives the gradient of qkv before rope, norm and formulas. `dv`, if not 0, is more gradient for the values it read.
// With `may_be_fp8` it is in E5M2, one way round, if the last kernel can write it so.
Operand core_backward(Walk *w, const AttentionCore *a, const NodeState *state, const HeadsGradient *heads, Buf dv,
                      bool may_be_fp8);
