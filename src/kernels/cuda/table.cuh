// The CUDA back end's kernels, by file. Each function has the meaning that kernels.h gives it.
#pragma once

#include "kernels/cuda/launch.cuh"

// matmul.cu. A packed weight is one dense bf16 copy, Packed.transposed; with fp32 products there is none.
void cuda_matmul(Team *, const Matmul *);

// elementwise.cu
void cuda_add(Team *, Matrix out, Matrix base, Matrix in, Dropout);
void cuda_multiply(Team *, Matrix out, Matrix a, Matrix b);
void cuda_activate(Team *, Matrix out, Matrix in, Activation);
void cuda_activate_backward(Team *, Matrix din, Matrix dout, Matrix in, Activation);
void cuda_maximum(Team *, Matrix out, Matrix in);
void cuda_maximum_backward(Team *, Matrix din, Matrix dout, Matrix in);

// select.cu
void cuda_gather(Team *, Matrix out, Matrix in, Index from, float scale);
void cuda_scatter(Team *, Matrix out, Matrix in, Index to, float scale);
void cuda_remap(Team *, Matrix out, Matrix in, const Remap *);

// sums.cu
void cuda_sum_rows(Team *, Matrix out, Matrix in);
void cuda_largest(Team *, float *most, Matrix in);
void cuda_reduce(Team *, double *squares, Matrix copies);

// norm.cu
void cuda_norm(Team *, const Norm *, float epsilon);
void cuda_norm_backward(Team *, const Norm *gradients, const Norm *, float epsilon);

// loss.cu
void cuda_cross_entropy(Team *, const CrossEntropy *);

// optimizer.cu
void cuda_momentum(Team *, Matrix out, float *mean, const float *gradient, float scale, float beta);
void cuda_update(Team *, const Update *list, int64_t count);

// attention.cu, attention_backward.cu
void cuda_attention(Team *, const Attention *);
void cuda_attention_backward(Team *, const AttentionData *gradients, const Attention *);

// rotations.cu
void cuda_rotations(Team *, const Rotations *);
void cuda_rotations_backward(Team *, const Rotations *gradients, const Rotations *);
void cuda_cayley(Team *, Matrix out, Matrix skew);
void cuda_cayley_backward(Team *, Matrix dskew, Matrix dout, Matrix out);

// rotate.cu
void cuda_rotate(Team *, const Rotate *);
void cuda_rotate_backward(Team *, const Rotate *gradients, const Rotate *);

// heads.cu
void cuda_blend(Team *, const Blend *);
void cuda_blend_backward(Team *, const Blend *gradients, const Blend *);
void cuda_mix_heads(Team *, const MixHeads *);
void cuda_mix_heads_backward(Team *, const MixHeads *gradients, const MixHeads *);
