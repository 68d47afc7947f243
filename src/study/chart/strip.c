// Draws a field's truth, prediction and error at a few steps, as small PNG pictures in an SVG.
#include "study/chart.h"
#include "study/chart/svg.h"

#include <math.h>
#include <png.h>

enum {
    WIDTH = 400,
    LEFT = 20,
    TOP = 40,
    GAP = 4,
    TILE = (WIDTH - LEFT) / STRIP_COLUMNS - GAP,
    BAR_STEPS = 64
};

typedef struct {
    double least, most;
    bool diverging;
} Colours;

// Blue through white to red, or viridis. What is not a number is black.
static void paint(uint8_t rgb[3], Colours colours, double value) {
    static const uint8_t ENDS[2][3] = {{33, 102, 172}, {178, 24, 43}};
    double share =
        colours.most > colours.least ? (value - colours.least) / (colours.most - colours.least) : 0.5;
    viridis(rgb, share);
    for (int c = 0; c < 3 && colours.diverging; c++)
        rgb[c] = (uint8_t)lround(247 + fmin(1, fabs(2 * share - 1)) * (ENDS[share > 0.5][c] - 247));
    if (!isfinite(value)) rgb[0] = rgb[1] = rgb[2] = 0;
}

static void draw_picture(FILE *out, const uint8_t *rgb, int64_t cols, int64_t rows, const double box[4]) {
    SCOPED_ARENA(scratch);
    png_image image = {.version = PNG_IMAGE_VERSION, .width = cols, .height = rows, .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    uint8_t *file = NEW(&scratch, uint8_t, size);
    // A negative stride puts the first row at the bottom, so that y points up.
    if (!png_image_write_to_memory(&image, file, &size, 0, rgb, (png_int_32)(-3 * cols), NULL)) return;
    put(out,
        "<image x='%f' y='%f' width='%f' height='%f' preserveAspectRatio='none' "
        "style='image-rendering:pixelated' "
        "href='data:image/png;base64,%r'/>\n",
        box[0], box[1], box[2], box[3], base64_text(&scratch, file, (int64_t)size));
}

static void draw_bar(FILE *out, Colours colours, double centre, double y) {
    SCOPED_ARENA(scratch);
    uint8_t rgb[BAR_STEPS][3];
    for (int i = 0; i < BAR_STEPS; i++)
        paint(rgb[i], colours, colours.least + (i + 0.5) / BAR_STEPS * (colours.most - colours.least));
    draw_picture(out, rgb[0], BAR_STEPS, 1, (double[]){centre - 30, y, 60, 8});
    svg_text(out, centre - 34, y + 8, ANCHOR_END, false, arena_format(&scratch, "%.3g", colours.least));
    svg_text(out, centre + 34, y + 8, ANCHOR_START, false, arena_format(&scratch, "%.3g", colours.most));
}

void draw_strip(FILE *out, const Strip *strip) {
    static const char *const ROWS[] = {"truth", "prediction", "error"};
    SCOPED_ARENA(scratch);
    const int64_t cells = strip->side * strip->side;
    Colours field = {INFINITY, -INFINITY, false}, error = {.diverging = true};
    for (int64_t i = 0; i < strip->count * cells; i++) {
        double gap = fabs((double)strip->predicted[i] - strip->truth[i]);
        field.least = fmin(field.least, strip->truth[i]);
        field.most = fmax(field.most, strip->truth[i]);
        if (isfinite(gap) && gap > error.most) error = (Colours){-gap, gap, true};
    }
    uint8_t *rgb = NEW(&scratch, uint8_t, 3 * cells);
    const double bottom = TOP + COUNT(ROWS) * (TILE + GAP);
    svg_begin(out, WIDTH, bottom + 22, strip->heading);
    for (int row = 0; row < COUNT(ROWS); row++) {
        double y = TOP + row * (TILE + GAP);
        svg_text(out, 13, y + TILE / 2.0, ANCHOR_UPRIGHT, true, ROWS[row]);
        for (int64_t col = 0; col < strip->count; col++) {
            const float *truth = strip->truth + col * cells, *predicted = strip->predicted + col * cells;
            double x = (double)(LEFT + col * (TILE + GAP));
            for (int64_t i = 0; i < cells; i++)
                paint(rgb + 3 * i, row == 2 ? error : field,
                      (double[]){truth[i], predicted[i], (double)predicted[i] - truth[i]}[row]);
            draw_picture(out, rgb, strip->side, strip->side, (double[]){x, y, TILE, TILE});
            if (row) continue;
            svg_text(out, x + TILE / 2.0, TOP - 6, ANCHOR_MIDDLE, false,
                     arena_format(&scratch, "step %d", (int)strip->steps[col]));
        }
    }
    draw_bar(out, field, LEFT + 0.25 * (WIDTH - LEFT), bottom + 6);
    draw_bar(out, error, LEFT + 0.75 * (WIDTH - LEFT), bottom + 6);
    put(out, "</svg>\n");
}
