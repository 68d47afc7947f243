// The pre-norm transformer block.
#include "nn/stack.h"

#include <inttypes.h>
#include <math.h>

const BlockNames LLAMA_BLOCK = {.layers = "model.layers",
                                .places = "model.embed_positions.weight",
                                .attention_norm = "input_layernorm",
                                .q = "self_attn.q_proj",
                                .k = "self_attn.k_proj",
                                .v = "self_attn.v_proj",
                                .o = "self_attn.o_proj",
                                .ffn_norm = "post_attention_layernorm",
                                .gate = "mlp.gate_proj",
                                .up = "mlp.up_proj",
                                .down = "mlp.down_proj"};

bool stack_check(StackConfig *c, Error *error) {
    if (!c->kv_heads) c->kv_heads = c->heads;
    if (!c->head_dim && c->dim % c->heads)
        return FAIL(error,
                    "%" PRId64 " heads do not divide the width %" PRId64
                    "; choose --heads to divide --dim, or set --head-dim",
                    c->heads, c->dim);
    if (!c->head_dim) c->head_dim = c->dim / c->heads;
    if (c->head_dim % 2 || c->head_dim > MAX_HEAD_DIM || c->heads * c->head_dim > MAX_WIDTH)
        return FAIL(
            error,
            "a head is %" PRId64
            " wide, but must be even, at most %d, and at most %d with the others; change --dim or --heads",
            c->head_dim, MAX_HEAD_DIM, MAX_WIDTH);
    if (c->heads % c->kv_heads)
        return FAIL(error,
                    "%" PRId64 " key/value heads do not divide the %" PRId64
                    " heads; choose --kv-heads to divide --heads",
                    c->kv_heads, c->heads);
    if (!c->ffn) c->ffn = c->names->gate ? round_up(c->dim * 8 / 3, 64) : 4 * c->dim;
    return true;
}

const char *stack_name(const Stack *s, const char *name) {
    return arena_format(s->graph->arena, "%s.%" PRId64 ".%s", s->config->names->layers, s->layer, name);
}

static Tensor *suffixed(Stack *s, WeightSpec spec, const char *suffix) {
    for (Part *part = spec.parts; part < spec.parts + MAX_PARTS && part->name; part++)
        part->name = arena_format(s->graph->arena, "%s.%s", part->name, suffix);
    if (spec.file_name) spec.file_name = arena_format(s->graph->arena, "%s.%s", spec.file_name, suffix);
    return nn_weight(s->graph, spec);
}

Tensor *stack_norm(Stack *s, Tensor *x, const char *name) {
    Tensor *gain = suffixed(s, (WeightSpec){{{name, x->cols}}, 1, .offset = 1}, "weight");
    Tensor *bias =
        s->config->layer_norm ? suffixed(s, (WeightSpec){{{name, x->cols}}, .cols = 1}, "bias") : NULL;
    return nn_norm(s->graph, x, gain, bias, (float)s->config->epsilon);
}

Linear stack_linear(Stack *s, Tensor *in, WeightSpec spec, bool bias) {
    spec.cols = in->cols;
    Linear linear = {in, .weight = suffixed(s, spec, "weight")};
    if (bias)
        linear.bias = suffixed(s,
                               (WeightSpec){{spec.parts[0], spec.parts[1], spec.parts[2]},
                                            1,
                                            .optional = spec.optional,
                                            .frozen = spec.frozen,
                                            .file_name = spec.file_name},
                               "bias");
    return linear;
}

// A matrix of the block. Those that write to the residual stream start smaller, the more of them there are.
static Linear hidden(Stack *s, Tensor *in, WeightSpec spec, bool bias, bool to_residual) {
    for (Part *part = spec.parts; part < spec.parts + MAX_PARTS && part->name; part++)
        part->name = stack_name(s, part->name);
    if (spec.file_name) spec.file_name = stack_name(s, spec.file_name);
    spec.role = ROLE_HIDDEN;
    spec.frozen = s->config->tuning.kind != TUNE_ALL;
    spec.transposed = s->config->names->transposed;
    spec.deviation = 0.5f / sqrtf((float)(in->cols * (to_residual ? 2 * s->config->layers : 1)));
    return stack_linear(s, in, spec, bias);
}

// Gives each part of a frozen weight LoRA's two thin matrices, if that is how the model is tuned.
static Linear with_adapter(Stack *s, Linear linear) {
    if (s->config->tuning.kind != TUNE_LORA) return linear;
    Graph *g = s->graph;
    Weight *weight = linear.weight->weight;
    int64_t rank = s->config->tuning.rank, rows = weight->value.rows, cols = weight->value.cols, parts = 0,
            row = 0;
    EACH_PART (part, weight) parts++;
    Terms diagonal = {0};
    for (int64_t p = 0; p < parts; p++)
        for (int64_t end = row + weight->spec.parts[p].rows; row < end; row++)
            PUSH(g->arena, diagonal, (Term){(int32_t)(row * parts + p), (int32_t)row, LORA_SCALE});
    const char *name = weight->spec.parts[0].name;
    Tensor *down = suffixed(s,
                            (WeightSpec){{{name, parts * rank}},
                                         cols,
                                         .deviation = 1 / sqrtf(3 * (float)cols),
                                         .optional = true,
                                         .adapter = true},
                            "lora_down");
    Tensor *up =
        suffixed(s, (WeightSpec){{{name, rows}}, rank, .optional = true, .adapter = true}, "lora_up");
    weight->down = down->weight;
    weight->up = up->weight;
    linear.down = down;
    linear.up = nn_remap(g, up, rows, parts * rank, (Mapping){diagonal, rank, 1});
    return linear;
}

// x + branch. The sum rides in the product unless something needs the branch alone.
static Tensor *join(Stack *s, Tensor *x, Linear branch, void (*observe)(Stack *, Tensor *)) {
    const StackConfig *c = s->config;
    double drop_path = c->drop_path * (double)s->layer / (double)max64(1, c->layers - 1);
    if (!observe && !(s->graph->capacity.training && (c->dropout || drop_path))) {
        branch.base = x;
        return nn_linear(s->graph, branch);
    }
    Tensor *y = nn_linear(s->graph, branch);
    if (observe) observe(s, y);
    if (!drop_path) return nn_add(s->graph, x, y, c->dropout, false);
    return nn_add(s->graph, x, nn_add(s->graph, NULL, y, c->dropout, false), drop_path, true);
}

static Tensor *attend(Stack *s, Tensor *x, bool last) {
    Graph *g = s->graph;
    const StackConfig *c = s->config;
    const Hooks *hooks = &s->hooks;
    int64_t q_width = c->heads * c->head_dim, kv_width = c->kv_heads * c->head_dim;

    Tensor *in = stack_norm(s, x, stack_name(s, c->names->attention_norm));
    const BlockNames *names = c->names;
    WeightSpec stacked = {{{names->q, q_width}, {names->k, kv_width}, {names->v, kv_width}},
                          .file_name = names->qkv};
    Linear projection = with_adapter(s, hidden(s, in, stacked, c->qkv_bias, false));
    if (hooks->project) hooks->project(s, &projection);
    Tensor *qkv = nn_linear(g, projection);
    AttentionInputs a = {nn_columns(g, qkv, 0, q_width),
                         nn_columns(g, qkv, q_width, kv_width),
                         {nn_columns(g, qkv, q_width + kv_width, kv_width)},
                         .heads = c->heads,
                         .kv_heads = c->kv_heads,
                         .window = s->window};
    if (hooks->rotation) {
        if (s->layer == 0 || !hooks->values) s->rotation = hooks->rotation(s);
        a.q = nn_rotate(g, a.q, s->rotation.query, c->head_dim, s->rotation.blocks);
        a.k = nn_rotate(g, a.k, s->rotation.key, c->head_dim, s->rotation.blocks);
        if (s->rotation.value)
            a.values[0] = nn_rotate(g, a.values[0], s->rotation.value, c->head_dim, s->rotation.blocks);
    }
    if (hooks->bias) a.bias = s->bias = hooks->bias(s, &a.bias_kind);
    if (hooks->values && !last) a.values[1] = hooks->values(s);
    Tensor *mixed[2];
    nn_attention(g, mixed, a);
    if (mixed[1]) hooks->after_attention(s, mixed[1]);
    if (!s->rotation.output) return mixed[0];
    Tensor *turned = nn_rotate(g, mixed[0], s->rotation.output, c->head_dim, s->rotation.blocks);
    turned->value_home = NULL; // not in place: attention's backward pass reads its own result
    return turned;
}

// x += attention(norm(x)) Wo; x += FFN(norm(x))
static Tensor *block(Stack *s, Tensor *x) {
    const StackConfig *c = s->config;
    const BlockNames *names = c->names;
    bool last = s->layer == c->layers - 1; // whose state would reach nothing

    Tensor *mixed = attend(s, x, last);
    if (last && s->pick_targets) { // from here on no row reads another
        x = nn_pick_targets(s->graph, x);
        mixed = nn_pick_targets(s->graph, mixed);
    }
    Linear out = hidden(s, mixed, (WeightSpec){.parts = {{names->o, c->dim}}}, c->out_bias, true);
    x = join(s, x, with_adapter(s, out), NULL);

    Tensor *in = stack_norm(s, x, stack_name(s, names->ffn_norm));
    WeightSpec up = names->gate ? (WeightSpec){.parts = {{names->gate, c->ffn}, {names->up, c->ffn}}}
                                : (WeightSpec){.parts = {{names->up, c->ffn}}};
    Tensor *wide = nn_linear(s->graph, hidden(s, in, up, c->ffn_bias, false));
    Tensor *inner = nn_activate(s->graph, wide, c->activation, names->gate);
    Linear down = hidden(s, inner, (WeightSpec){.parts = {{names->down, c->dim}}}, c->ffn_bias, true);
    return join(s, x, down, last ? NULL : s->hooks.after_ffn);
}

Tensor *stack_block(Stack *s, Tensor *x) {
    s->graph->segment = s->graph->capacity.recompute ? s->layer : 0;
    x = block(s, x);
    s->layer++;
    return x;
}

Tensor *stack_build(Stack *s, Tensor *x) {
    if (s->hooks.input) x = nn_add(s->graph, x, s->hooks.input(s), 0, false);
    while (s->layer < s->config->layers) x = stack_block(s, x);
    return x;
}
