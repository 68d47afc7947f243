// How near a training step comes to what the hardware can multiply.
#pragma once

#include "train/trainer.h"

// The floating-point operations in the products of the last step. Those that are done twice count once.
double step_operations(const Trainer *trainer);

// Operations a second, on products of a size that suits the back end best.
double measure_ceiling(Backend *backend);
