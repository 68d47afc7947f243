// Declarations of channel types, to and from text.
#include "vision/data/channels.h"

#include "base/fields.h"

#include <stdio.h>
#include <string.h>

static bool is_name(const char *word) {
    static const char LETTERS[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-";
    return *word && !word[strspn(word, LETTERS)] && strlen(word) <= MAX_QUANTITY_NAME;
}

// From "[NAME:]TYPE[:input]", which it cuts up.
static bool parse_quantity(Quantity *quantity, char *text) {
    char *last = strrchr(text, ':');
    quantity->input_only = last && strcmp(last, ":input") == 0;
    if (quantity->input_only) *last = '\0';
    const char *name = strsep(&text, ":");
    int type = choice_index(CHANNEL_TYPE_NAMES, text ? text : name);
    if (type < 0 || !is_name(name)) return false;
    quantity->type = type;
    snprintf(quantity->name, sizeof quantity->name, "%s", name);
    return true;
}

bool channels_parse(Channels *channels, const char *text, int64_t axes, Error *error) {
    SCOPED_ARENA(arena);
    *channels = (Channels){.axes = axes};
    for (char *rest = arena_format(&arena, "%s", text); rest;) {
        const char *item = strsep(&rest, ",");
        item += strspn(item, " ");
        if (channels->count == MAX_QUANTITIES)
            return FAIL_USAGE(error, "the channels are over the limit of %d quantities; use fewer",
                              MAX_QUANTITIES);
        Quantity *quantity = &channels->quantities[channels->count++];
        if (!parse_quantity(quantity, arena_format(&arena, "%s", item)))
            return FAIL_USAGE(error,
                              "'%s' does not declare a channel; write [NAME:]TYPE[:input], with a name of up "
                              "to %d letters or digits and a type of " CHANNEL_TYPE_NAMES,
                              item, MAX_QUANTITY_NAME);
        quantity->first = channels->width;
        quantity->width = channel_is_vector(quantity->type) ? axes : 1;
        channels->width += quantity->width;
        if (!quantity->input_only) channels->predicted += quantity->width;
    }
    return channels->predicted ||
           FAIL_USAGE(error, "every channel is input-only, so none is predicted; take ':input' off one");
}

const char *channels_text(Arena *arena, const Channels *channels) {
    const char *text = "";
    for (int64_t i = 0; i < channels->count; i++) {
        const Quantity *quantity = &channels->quantities[i];
        text = arena_format(arena, "%s%s%s:%s%s", text, i ? "," : "", quantity->name,
                            choice_name(arena, CHANNEL_TYPE_NAMES, quantity->type),
                            quantity->input_only ? ":input" : "");
    }
    return text;
}

bool channels_match(const Channels *a, const Channels *b) {
    if (a->axes != b->axes || a->count != b->count) return false;
    for (int64_t i = 0; i < a->count; i++)
        if (a->quantities[i].type != b->quantities[i].type ||
            a->quantities[i].input_only != b->quantities[i].input_only)
            return false;
    return true;
}
