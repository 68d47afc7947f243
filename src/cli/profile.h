// Where a step's time goes, for --profile.
#pragma once

#include "train/trainer.h"

// The milliseconds of each kind of operation, averaged over the steps.
void print_profile(const Trainer *trainer, int64_t steps);
