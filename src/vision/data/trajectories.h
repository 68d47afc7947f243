// Physical fields through time, on a square or cubic grid, read in place from .npy files.
#pragma once

#include "vision/data/channels.h"
#include "vision/data/npy.h"

// Beside the arrays: {"channels": "velocity:vector,force:vector:input", "layout": "ntyxc", "periodic": true}
#define FIELDS_FILE "fields.json"

enum { FIELD_MAX_CELLS = 1 << 24, FIELD_MAX_FILES = 50000 }; // Linux allows a process 65,530 mappings

typedef struct {
    Array array; // of the whole file
    int64_t start, frames;
    int64_t frame_step, z_step, y_step, x_step, channel_step; // in items
} Trajectory;

typedef LIST(Trajectory) TrajectoryList;

typedef struct {
    Channels channels;
    int64_t side, cells; // cells = side ^ channels.axes
    bool periodic;       // false unless FIELDS_FILE says so
    TrajectoryList train, validation, test;
    Arena *arena; // of the lists
} Trajectories;

typedef struct {
    const char *channels; // as channels_parse takes them; NULL for those of FIELDS_FILE
    const char *layout;   // the axes, such as "ntcyx"; NULL for that of FIELDS_FILE, or to infer it
    int64_t min_frames;   // of every trajectory; at least 2
    const char *order;    // of the grid's axes in an inferred layout, such as "xy"; NULL for x last
} TrajectoryOptions;

// Whether the path is a folder with a FIELDS_FILE, or a file or a split's folder in one.
bool trajectories_declared(const char *path);

// Each path is an array or a folder of them. Among several paths, or anywhere in a folder, those named train,
// validation (or val, valid) and test are those splits; all else is `train`. Every value is checked to be
// finite.
bool trajectories_open(Trajectories *data, Arena *arena, Strings paths, TrajectoryOptions options,
                       Error *error);

// If there is no validation split, moves this share of the training trajectories to it: the last, rounded up,
// but never all. Here and below, only a lone trajectory is cut in time.
void trajectories_hold_out(Trajectories *data, double share);

void trajectories_keep(Trajectories *data, double share); // the first of the training trajectories

// The test split; failing that the validation split; failing that all there is.
TrajectoryList trajectories_for_testing(const Trajectories *data);

// The same, but where there are no splits, only those between two shares of the way. Fails if that is none.
bool trajectories_to_test(TrajectoryList *list, const Trajectories *data, double from, double to,
                          Error *error);

// Copies a frame to values[z][y][x][channel]. A cell lies at index - (side - 1) / 2 along each axis, so y
// grows with the row. Threads may call it at once.
void trajectory_frame(float *values, const Trajectories *data, const Trajectory *trajectory, int64_t frame);
