// Markup in which users' text stays text, for the charts and for the page around them.
#pragma once

#include "base/arena.h"

#include <stdio.h>

// Attributes: a class for a page to restyle, and a colour for white paper.
#define INK_TEXT "class='ink' fill='#1c2330'"
#define AXIS_LINE "class='axis' stroke='#8a93a3'"
#define GRID_LINE "class='grid' stroke='#e6e9ee'"
#define SHADED "class='shade' fill='#f0f3f8'"

enum { PALETTE_SIZE = 7 };
extern const char *const PALETTE[PALETTE_SIZE];

void viridis(uint8_t rgb[3], double share); // its lightness rises evenly

const char *base64_text(Arena *arena, const uint8_t *bytes, int64_t size);

// As printf, but "%s" is always escaped, "%f" is a coordinate, "%d" an int, and "%r" trusted markup.
void put(FILE *out, const char *format, ...);

// Text is drawn at 12 px. Widths err on the large side, since the reader's font is unknown.
double text_width(const char *text);
const char *text_cut(Arena *arena, const char *text, double width); // with an ellipsis

void svg_begin(FILE *out, double width, double height, const char *heading);

typedef enum { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END, ANCHOR_UPRIGHT } Anchor;
void svg_text(FILE *out, double x, double y, Anchor anchor, bool strong, const char *text);
