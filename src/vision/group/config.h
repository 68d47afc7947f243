// What the user chooses for group-vit. 0 stands for the default.
#pragma once

#include "base/common.h"

#define GROUP_NAMES "auto|p1|p4|p4m|p8|p8m|p12|p16"
typedef enum {
    GROUP_AUTO,
    GROUP_P1,
    GROUP_P4,
    GROUP_P4M,
    GROUP_P8,
    GROUP_P8M,
    GROUP_P12,
    GROUP_P16
} GroupKind;

#define KERNEL_BASIS_NAMES "auto|pixel|rings"
typedef enum { BASIS_AUTO, BASIS_PIXEL, BASIS_RINGS } KernelBasis;

#define GROUP_POOL_NAMES "max|mean"
typedef enum { GROUP_POOL_MAX, GROUP_POOL_MEAN } GroupPool;

enum { MAX_STEM_KERNEL = 16, MAX_QKV_KERNEL = 9 };

typedef struct {
    GroupKind kind;
    KernelBasis basis;
    int64_t stem_kernel, stem_stride;
    int64_t qkv_kernel;
    GroupPool pool;
} GroupConfig;
