// What decode.c asks of each picture format.
#pragma once

#include "vision/data/decode.h"

typedef struct {
    Pixels pixels;     // before any EXIF turn
    ImageShape stored; // before any reduction
    Bytes exif;        // from the TIFF header on; may be empty
} Picture;

#define EXIF_PREFIX "Exif\0" // with its terminator
#define REPLACE_FILE "copy or save the file again"

bool decode_png(Picture *picture, Arena *arena, Bytes file, Error *error);

// Reduces by 2, 4 or 8 while both sides stay at least `least_side`.
bool decode_jpeg(Picture *picture, Arena *arena, Bytes file, int64_t least_side, Error *error);
