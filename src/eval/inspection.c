// Adds nodes to a model's graph that copy out what passes through it. Attention never stores its weights, so
// each layer's runs once more, on values that are rows of the identity.
#include "eval/inspection.h"

#include "base/statistics.h"
#include "nn/ops.h"
#include "position/encoding.h"

#include <math.h>
#include <string.h>

typedef struct {
    Matrix generators, state, weights; // [axes, pairs], [places, heads x width], [places, heads x keys]
    bool in_blocks;                    // the generators are skew matrices, not frequencies
    bool learned;                      // they come from weights
    double *sum, *count;               // by distance
} Layer;

typedef LIST(Layer) Layers;

static void copy_out(const Call *c) {
    call_copy(c, matrix_rows(*(Matrix *)c->node->settings, 0, c->in[0].rows), c->in[0]);
}

static void copy_in(const Call *c) {
    call_copy(c, c->out[0], matrix_rows(*(Matrix *)c->node->settings, 0, c->out[0].rows));
}

static Matrix tap(Graph *graph, Tensor *tensor) {
    static const Op op = {"tap", .forward = copy_out};
    Matrix copy =
        matrix_of(NEW(graph->arena, float, tensor->rows * tensor->cols), tensor->rows, tensor->cols);
    graph_add(graph, (Node){&op, .in = {tensor}}, &copy, sizeof copy);
    return copy;
}

static Matrix tap_attention(Graph *graph, const Node *node, Tensor **identity) {
    static const Op op = {"identity", .forward = copy_in};
    AttentionInputs inputs = *(AttentionInputs *)node->settings;
    int64_t length = graph->capacity.length, width = round_up(length, 2), cols = inputs.kv_heads * width;
    if (!*identity) {
        Matrix ones = matrix_of(NEW(graph->arena, float, (length * cols)), length, cols);
        for (int64_t i = 0; i < length * inputs.kv_heads; i++)
            *(float *)matrix_at(ones, i % length, i / length * width + i % length) = 1;
        *identity = graph_add(graph, (Node){&op, .out = {tensor_like(graph, inputs.q, cols, graph->operand)}},
                              &ones, sizeof ones);
    }
    Tensor *out[2];
    inputs.values[0] = *identity;
    inputs.values[1] = NULL;
    nn_attention(graph, out, inputs);
    return tap(graph, out[0]);
}

// By way of the nodes so far.
static bool comes_from_weights(const Graph *graph, const Tensor *tensor) {
    if (tensor->weight) return true;
    EACH (node, graph->nodes)
        for (int i = 0; (*node)->out[0] == tensor && i < MAX_INPUTS; i++)
            if ((*node)->in[i] && comes_from_weights(graph, (*node)->in[i])) return true;
    return false;
}

// Lists the graph's nodes again, each followed by its taps.
static Layers add_taps(Graph *graph, bool attention, bool state) {
    Node **nodes = graph->nodes.items;
    int64_t count = graph->nodes.count;
    Layers layers = {0};
    Layer layer = {0};
    Tensor *identity = NULL;
    memset(&graph->nodes, 0, sizeof graph->nodes);
    for (int64_t i = 0; i < count; i++) {
        Node *node = nodes[i];
        PUSH(graph->arena, graph->nodes, node);
        if (strcmp(node->op->name, "rotations") == 0) {
            layer.generators = tap(graph, node->in[0]);
            layer.learned = comes_from_weights(graph, node->in[0]);
            layer.in_blocks = node->out[0]->cols == node->in[0]->cols;
        }
        if (strcmp(node->op->name, "rotate") == 0 && state && !layer.state.data)
            layer.state = tap(graph, node->in[1]);
        if (strcmp(node->op->name, "attention") != 0) continue;
        if (attention) layer.weights = tap_attention(graph, node, &identity);
        layer.sum = NEW(graph->arena, double, graph->capacity.length);
        layer.count = NEW(graph->arena, double, graph->capacity.length);
        PUSH(graph->arena, layers, layer);
        layer = (Layer){0};
    }
    return layers;
}

static double entry(Matrix m, int64_t row, int64_t col) { return *(float *)matrix_at(m, row, col); }
static void append(json_t *list, double value) {
    json_array_append_new(list, json_real(isfinite(value) ? value : 0));
}

// In tokens, or in patches to the nearest whole one.
static int64_t distance(const Grid *grid, int64_t a, int64_t b) {
    if (grid->axes == 1) return a - b;
    int64_t squares = 0;
    for (int axis = 0; axis < grid->axes; axis++) {
        int64_t side = grid->side[axis], apart = a % side - b % side;
        squares += apart * apart;
        a /= side;
        b /= side;
    }
    return llround(sqrt((double)squares));
}

static void tally_attention(Layer *layer, const Batch *b, const Grid *grid, int64_t width) {
    for (int64_t row = grid->class_token; row < b->rows; row++)
        for (int64_t key = max64(grid->class_token, row - b->before[row]); key <= row + b->after[row];
             key++) {
            int64_t far = distance(grid, row - grid->class_token, key - grid->class_token);
            for (int64_t col = key; col < layer->weights.cols; col += width) {
                layer->sum[far] += entry(layer->weights, row, col) * (b->before[row] + b->after[row] + 1);
                layer->count[far]++;
            }
        }
}

static double spacing(const Positions *p, int axis) {
    return axis_ladder(p, axis, p->grid.trained[axis]).spacing;
}

// The spherical encodings' generators hold every sum and difference of their axes' frequencies too.
static json_t *frequencies_of(Matrix generators, const Positions *p) {
    bool spherical = positions_have(p, "spherical") || positions_have(p, "spherical-learned");
    json_t *list = json_array();
    for (int64_t pair = 0; pair < generators.cols; pair++) {
        double squares = 0;
        int axes = 0;
        for (int axis = 0; axis < generators.rows; axis++) {
            double turn = entry(generators, axis, pair) * spacing(p, axis);
            squares += turn * turn;
            axes += turn != 0;
        }
        if (spherical ? axes == 1 : axes) append(list, sqrt(squares));
    }
    return list;
}

// Jacobi's method: turns the vectors in pairs until they are orthogonal. Their norms are then singular
// values.
static void orthogonalise(double *vectors, int64_t count, int64_t size) {
    for (int sweep = 0; sweep < 12; sweep++)
        for (double *u = vectors; u < vectors + count * size; u += size)
            for (double *v = vectors; v < u; v += size) {
                double product = 0, excess = 0;
                for (int64_t i = 0; i < size; i++) {
                    product += u[i] * v[i];
                    excess += u[i] * u[i] - v[i] * v[i];
                }
                double angle = atan2(2 * product, excess) / 2, c = cos(angle), s = sin(angle);
                for (int64_t i = 0; i < size; i++) {
                    double turned = c * u[i] + s * v[i];
                    v[i] = c * v[i] - s * u[i];
                    u[i] = turned;
                }
            }
}

// A skew matrix turns planes, and has each one's rate twice among its singular values. With the axes'
// matrices stacked, a rate is the norm over the axes, as a pair's frequency is.
static json_t *rates_of_blocks(Matrix generators, const Positions *p) {
    SCOPED_ARENA(scratch);
    Blocks blocks = generator_blocks(p);
    int64_t b = blocks.size, n = blocks.width / b, size = generators.rows * b;
    double *columns = NEW(&scratch, double, (b * size)), *squares = NEW(&scratch, double, b);
    json_t *list = json_array();
    for (int64_t block = 0; block < generators.cols / (b * b); block++) {
        int64_t first = block / n * state_width(blocks) + block % n;
        for (int64_t i = 0; i < b * size; i++) {
            int axis = (int)(i % size / b);
            columns[i] =
                entry(generators, axis, first + n * state_run(b, i % b, i / size)) * spacing(p, axis);
        }
        orthogonalise(columns, b, size);
        memset(squares, 0, b * sizeof *squares);
        for (int64_t i = 0; i < b * size; i++) squares[i / size] += columns[i] * columns[i];
        sort_values(squares, b);
        for (int64_t i = b - 1; i > 0; i -= 2) append(list, sqrt((squares[i] + squares[i - 1]) / 2));
    }
    return list;
}

// The start is the same for all heads.
static json_t *state_change(Matrix state, Matrix start, int64_t rows) {
    json_t *list = json_array();
    for (int64_t row = 0; row < rows; row++) {
        double change = 0, size = 0;
        for (int64_t col = 0; col < state.cols; col++) {
            double first = entry(start, row, col % start.cols);
            change += pow(entry(state, row, col) - first, 2);
            size += first * first;
        }
        append(list, sqrt(change / size));
    }
    return list;
}

static json_t *member_list(json_t *object, const char *key) {
    if (!json_member(object, key)) json_object_set_new(object, key, json_array());
    return json_member(object, key);
}

static void describe_first_sample(json_t *result, Layers layers, const Batch *batch, const Inspection *job) {
    EACH (layer, layers) {
        if (layer->generators.data)
            json_array_append_new(
                member_list(result, "frequencies"),
                (layer->in_blocks ? rates_of_blocks : frequencies_of)(layer->generators, job->positions));
        if (layer->state.data && layer > layers.items)
            json_array_append_new(member_list(result, "state"),
                                  state_change(layer->state, layers.items[0].state, batch->rows));
    }
    for (int64_t row = 0; json_member(result, "state") && job->positions->grid.axes == 1 && row < batch->rows;
         row++)
        json_array_append_new(member_list(result, "tokens"), json_integer(batch->token[row]));
    bool learned = false;
    EACH (layer, layers) learned |= layer->learned;
    json_object_set_new(result, "learned", json_boolean(learned));
}

json_t *inspect(Arena *arena, const Inspection *job, Error *error) {
    SCOPED_ARENA(scratch);
    const Source *source = job->source;
    Capacity capacity = source ? source->capacity : (Capacity){.length = 1};
    bool looks = source && capacity.length <= MAX_INSPECTED_LENGTH;
    capacity.sequences = 1;
    capacity.training = false;
    Graph *graph = graph_new(&scratch, &job->model->weights, capacity);
    job->model->build(job->model, graph);
    Layers layers = add_taps(graph, looks, looks && job->positions->hooks.values);
    graph_plan(graph);
    graph_allocate(graph);
    Batch *batch = graph_batch(graph);
    json_t *result = json_keep(arena, json_object());
    int64_t samples = looks ? job->samples : 1;
    if (looks && source->examples) samples = min64(samples, source->examples);
    for (int64_t i = 0; i < samples; i++) {
        batch_clear(batch);
        if (source) {
            int64_t number = i * max64(1, source->examples / samples);
            if (!source->fill(source, batch, &number, 1, error)) return NULL;
        } else {
            batch->length = 1;
            batch_add_target(batch, batch_add_sequence(batch, (Sequence){1, .causal = true}), 0);
        }
        graph_run(graph, batch);
        if (i == 0) describe_first_sample(result, layers, batch, job);
        for (int64_t l = 0; looks && l < layers.count; l++)
            tally_attention(&layers.items[l], batch, &job->positions->grid, round_up(capacity.length, 2));
    }
    for (const Layer *layer = layers.items; looks && layer < layers.items + layers.count; layer++) {
        json_t *means = json_array();
        for (int64_t far = 0; far < capacity.length && layer->count[far]; far++)
            append(means, layer->sum[far] / layer->count[far]);
        json_array_append_new(member_list(result, "attention"), means);
    }
    return result;
}
