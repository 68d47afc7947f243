// frame-vit's geometry: cubes of cells, the levels of its pyramid, and their windows.
#pragma once

#include "vision/vit.h"

// A bias's table grows with a window's scores: its tokens squared, times the heads.
enum { MAX_WINDOW_TOKENS = 256, MAX_WINDOW_SCORES = 1 << 22 };

typedef struct {
    int64_t side;
    int axes;
} Cube;

typedef struct {
    int64_t at[3]; // 0 past the cube's axes
} Cell;

static inline int64_t cube_cells(Cube c) { return c.side * c.side * (c.axes == 3 ? c.side : 1); }

static inline Cell cube_cell(Cube c, int64_t index) {
    return (Cell){{index % c.side, index / c.side % c.side, index / c.side / c.side}};
}

static inline int64_t cube_index(Cube c, Cell cell) { // wraps what is less than a side outside
    int64_t index = 0;
    for (int a = c.axes - 1; a >= 0; a--) index = index * c.side + (cell.at[a] + c.side) % c.side;
    return index;
}

// The cell that comes at `index`, when a cube is listed tile by tile.
static inline Cell tiled_cell(Cube c, int64_t tile_side, int64_t index) {
    const Cube tile = {tile_side, c.axes}, tiles = {c.side / tile_side, c.axes};
    Cell cell = cube_cell(tile, index % cube_cells(tile)),
         corner = cube_cell(tiles, index / cube_cells(tile));
    for (int a = 0; a < c.axes; a++) cell.at[a] += corner.at[a] * tile_side;
    return cell;
}

// config.c

// A classifier's stages go down the pyramid. A predictor's go down and then up again.
int64_t frame_levels(const VitConfig *config);
int64_t frame_stage_level(const VitConfig *config, int64_t stage);
int64_t frame_window(const VitConfig *config, Cube tokens); // its side

const Quantity *frame_velocity(const VitConfig *config); // the first true vector, or NULL

bool frame_vit_settle(VitConfig *config, Error *error);
int64_t frame_vit_fields(Field fields[MAX_FAMILY_FIELDS], VitConfig *config);
