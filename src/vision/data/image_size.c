// An image's size: its limits, and how users write it.
#include "vision/data/image.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

bool image_shape_equal(ImageShape a, ImageShape b) { return memcmp(&a, &b, sizeof a) == 0; }

bool image_shape_check(ImageShape shape, Error *error) {
    if (min64(min64(shape.width, shape.height), min64(shape.depth, shape.channels)) < 1)
        return FAIL(error, "the image is empty; give it at least one pixel and one channel");
    if (max64(max64(shape.width, shape.height), shape.depth) > IMAGE_MAX_SIDE ||
        image_pixel_count(shape) > IMAGE_MAX_PIXELS)
        return FAIL(error,
                    "%" PRId64 " x %" PRId64 " x %" PRId64
                    " pixels is over the limit of %d, or %d a side; make the image smaller",
                    shape.width, shape.height, shape.depth, IMAGE_MAX_PIXELS, IMAGE_MAX_SIDE);
    if (shape.channels > IMAGE_MAX_ROW / shape.width)
        return FAIL(error, "width times channels is over the limit of %d; make the image smaller",
                    IMAGE_MAX_ROW);
    return true;
}

bool image_size_parse(ImageShape *shape, const char *text, ImageShape like, Error *error) {
    int64_t sides[3], count = 0, axes = image_axes(like);
    char *end = (char *)text;
    if (isdigit((unsigned char)*end)) sides[count++] = strtoll(end, &end, 10);
    while (count > 0 && count < axes && end[0] == 'x' && isdigit((unsigned char)end[1]))
        sides[count++] = strtoll(end + 1, &end, 10);
    if (*end || (count != 1 && count != axes))
        return FAIL_USAGE(error, "'%.40s' is not a size; write it as %s", text,
                          axes == 3 ? "32, or depth x height x width: 16x32x32"
                                    : "28, or height x width: 28x56");
    *shape =
        (ImageShape){sides[count - 1], sides[max64(0, count - 2)], axes == 3 ? sides[0] : 1, like.channels};
    return image_shape_check(*shape, error);
}

const char *image_size_text(Arena *arena, ImageShape s) {
    return arena_format(arena, "%s%" PRId64 "x%" PRId64,
                        s.depth > 1 ? arena_format(arena, "%" PRId64 "x", s.depth) : "", s.height, s.width);
}
