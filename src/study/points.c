// Where a domain's models are tested: at which digits, lengths or image sizes.
#include "base/options_rows.h"
#include "llm/sources.h"
#include "study/internal.h"
#include "vision/vit.h"

#include <inttypes.h>
#include <string.h>

// Keeps them in order, each once. Except in addition, the first to be added is the trained one.
static void add_point(Domain *d, Arena *arena, int64_t x, int64_t trained, const char *label) {
    label = label ? label : arena_format(arena, "%" PRId64, x);
    EACH (point, d->points)
        if (strcmp(point->label, label) == 0) return;
    bool within = d->measure == MEASURE_ADDITION || !d->points.count;
    Point point = {(double)x, label, x > trained ? BEYOND : within ? IN_RANGE : BELOW};
    int64_t place = d->points.count;
    PUSH(arena, d->points, point);
    for (; place && d->points.items[place - 1].x > point.x; place--)
        d->points.items[place] = d->points.items[place - 1];
    d->points.items[place] = point;
}

// The trained size; and those listed, or else 1.5 times and twice it.
static bool choose_sizes(Domain *d, Arena *arena, Strings listed, Error *error) {
    ImageShape own = d->facts.image, size;
    int64_t patch = d->facts.patch, most = listed.count ? 2 : 4;
    EACH (arm, d->arms) // their windows and stages suit few sizes
        if (arm_vit_kind(d, arm) > VIT_PLAIN) most = 2;
    for (int64_t halves = 2; halves <= most; halves++) {
        size = own;
        size.width = own.width / patch * halves / 2 * patch;
        size.height = own.height / patch * halves / 2 * patch;
        if (own.depth > 1) size.depth = own.depth / patch * halves / 2 * patch;
        add_point(d, arena, size.width, own.width, image_size_text(arena, size));
    }
    EACH (text, listed) {
        if (!image_size_parse(&size, *text, own, error)) return false;
        add_point(d, arena, size.width, own.width, image_size_text(arena, size));
    }
    return true;
}

// Every count from 1 up to the one listed, or else to twice the trained one.
static bool choose_digits(Domain *d, Arena *arena, Strings listed, int64_t trained, Error *error) {
    const Option option = {"max-digits", .low = (double)trained, .high = MAX_DIGITS, .kind = OPTION_INTEGER};
    int64_t most = min64(MAX_DIGITS, 2 * trained);
    EACH (text, listed)
        if (!option_set(&most, arena, &option, *text, error)) return FAIL_AT(error, "to test");
    for (int64_t digits = 1; digits <= most; digits++) add_point(d, arena, digits, trained, NULL);
    return true;
}

// The trained length; and those listed, or else twice and four times it.
static bool choose_lengths(Domain *d, Arena *arena, Strings listed, int64_t trained, Error *error) {
    const Option option = {"lengths", .low = 2, .high = MAX_LENGTH, .kind = OPTION_INTEGER};
    add_point(d, arena, trained, trained, NULL);
    EACH (text, listed) {
        int64_t length = 0;
        if (!option_set(&length, arena, &option, *text, error)) return FAIL_AT(error, "to test");
        add_point(d, arena, length, trained, NULL);
    }
    if (listed.count) return true;
    add_point(d, arena, 2 * trained, trained, NULL);
    add_point(d, arena, 4 * trained, trained, NULL);
    return true;
}

bool domain_choose_points(Domain *d, Arena *arena, Error *error) {
    if (d->measure == MEASURE_ROLLOUT) { // the later steps are added as their results are read
        add_point(d, arena, 1, 1, NULL);
        return d->facts.fields || FAIL_USAGE(error, "rollouts are for fields; choose another measure");
    }
    bool digits = d->measure == MEASURE_ADDITION, sizes = d->measure == MEASURE_ACCURACY;
    const char *key = digits ? "max-digits" : sizes ? "sizes" : "lengths";
    Strings listed = {0};
    if (json_member(d->eval, key))
        listed = split_words(arena, option_text(arena, json_member(d->eval, key)), ",");
    if (listed.count > MAX_POINTS) return FAIL_USAGE(error, "%s may list %d at most", key, MAX_POINTS);
    json_object_del(d->eval, key);
    if (sizes && (!d->facts.patch || d->facts.fields))
        return FAIL_USAGE(error, "accuracy is for images; choose another measure");
    if (sizes) return choose_sizes(d, arena, listed, error);
    int64_t trained = json_integer_value(json_member(d->facts.options, digits ? "max-digits" : "seq-len"));
    if (!trained) return FAIL_USAGE(error, "that measure does not suit what is trained; leave it out");
    return (digits ? choose_digits : choose_lengths)(d, arena, listed, trained, error);
}
