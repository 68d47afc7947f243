// A run's metrics once more, as an event file for TensorBoard.
#pragma once

#include "base/json.h"
#include "train/log_file.h"

#define EVENTS_FILE "events.out.tfevents.phasor"

// One event, with a scalar for each real number in the line.
void events_add(LogFile *events, const json_t *line);
