// A run's metrics once more, as an event file for TensorBoard.
#pragma once

#include "base/files.h"
#include "base/json.h"

#define EVENTS_FILE "events.out.tfevents.phasor"

// Starts the file afresh from these lines of metrics, so that the two always agree. It closes with the arena.
FILE *events_open(Arena *arena, const char *folder, Bytes metrics, Error *error);

// One event, with a scalar for each real number in the line.
void events_add(FILE *events, const json_t *line);
