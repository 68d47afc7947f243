// One table of CPU kernels. The Makefile compiles this file once for each instruction set and operand type,
// and says which in TARGET and OPERAND. The parts are included, so that their names stay private to each
// build.
#include "kernels/cpu/target/attention.h"
#include "kernels/cpu/target/cayley.h"
#include "kernels/cpu/target/heads.h"
#include "kernels/cpu/target/matmul.h"
#include "kernels/cpu/target/norm.h"
#include "kernels/cpu/target/optimizer.h"
#include "kernels/cpu/target/rotations.h"
#include "kernels/cpu/target/rows.h"
#include "kernels/cpu/target/runs.h"

#define JOIN(a, b) a##b
#define TABLE(target) JOIN(kernels_, target)
#define QUOTE(target) #target
#define NAME(target) QUOTE(target)

const Kernels TABLE(TARGET) = {
    .name = NAME(TARGET),
    .operand = OPERAND,
    .has_int8 = HAS_INT8,
    .packed_bytes = packed_bytes,
    .pack = pack,
    .matmul = matmul,
    .add = add,
    .multiply = multiply,
    .gather = gather,
    .scatter = scatter,
    .remap = remap,
    .sum_rows = sum_rows,
    .largest = largest,
    .maximum = maximum,
    .maximum_backward = maximum_backward,
    .norm = norm,
    .norm_backward = norm_backward,
    .activate = activate,
    .activate_backward = activate_backward,
    .cross_entropy = cross_entropy,
    .attention = attention,
    .attention_backward = attention_backward,
    .rotations = rotations,
    .rotations_backward = rotations_backward,
    .cayley = cayley,
    .cayley_backward = cayley_backward,
    .rotate = rotate,
    .rotate_backward = rotate_backward,
    .blend = blend,
    .blend_backward = blend_backward,
    .mix_heads = mix_heads,
    .mix_heads_backward = mix_heads_backward,
    .reduce = reduce,
    .momentum = momentum,
    .update = update,
};
