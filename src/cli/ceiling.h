// What the hardware can multiply, to set a training step against.
#pragma once

#include "kernels/backend.h"

// Operations a second, on products of a size that suits the back end best.
double measure_ceiling(Backend *backend);
