// phasor classify
#include "base/files.h"
#include "cli/inputs.h"
#include "cli/terminal.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

typedef struct {
    const Command *command;
    const Vit *vit;
    const char **paths; // of the batch
    json_t *results;
} Printer;

// A name stays one field of one line.
static void print_field(const char *text) {
    for (; *text; text++) putchar(iscntrl((unsigned char)*text) ? '?' : *text);
}

static void print_classes(void *context, const Batch *batch) {
    Printer *p = context;
    Strings names = p->vit->config.classes;
    for (int64_t i = 0; i < batch->targets && isfinite(batch->loss[i]); i++) {
        float *logits = batch->logits + i * names.count, top = logits[batch->predicted[i]];
        double total = 0;
        for (int64_t c = 0; c < names.count; c++) total += expf(logits[c] - top);
        json_t *classes = json_array();
        print_field(*p->paths);
        for (int64_t rank = 0, best = 0; rank < min64(p->command->settings->top, names.count); rank++) {
            for (int64_t c = 0; c < names.count; c++)
                if (logits[c] > logits[best]) best = c;
            double chance = expf(logits[best] - top) / total;
            putchar('\t');
            print_field(names.items[best]);
            printf("\t%.4f", chance);
            json_array_append_new(classes, json_pack("{ss so}", "label", names.items[best], "probability",
                                                     json_real_or_null(chance)));
            logits[best] = -INFINITY;
        }
        putchar('\n');
        json_array_append_new(p->results,
                              json_pack("{so? sO so}", "path", json_string(*p->paths++), "label",
                                        json_member(json_array_get(classes, 0), "label"), "top", classes));
    }
}

static bool add_images(Strings *paths, Arena *arena, const char *named, Error *error) {
    Strings found = {0};
    const int64_t before = paths->count;
    if (!folder_walk(&found, arena, named, error)) return false;
    EACH (path, found)
        if (strcmp(*path, named) == 0 || is_picture_in(named, *path) || path_has_ending(*path, ".npy"))
            PUSH(arena, *paths, *path);
    return paths->count > before || FAIL(error, "%s holds no image; give PNG, JPEG or .npy files", named);
}

bool command_classify(Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    if (!s->files.count) return FAIL_USAGE(error, "name at least one image: phasor classify MODEL IMAGE...");
    Strings paths = {0};
    Vit *vit = load_classifier(command, error);
    if (!vit) return false;
    EACH (named, s->files)
        if (!add_images(&paths, arena, *named, error)) return false;
    Split files = {paths.count, NEW(arena, int32_t, paths.count), .paths = paths.items};
    Source *source = images_source(arena, &(Images){vit, NEW(arena, Dataset, 1), .split = files});
    source->capacity.logits = vit->config.classes.count;
    Printer printer = {command, vit, paths.items, json_keep(arena, json_array())};
    Session session;
    Tally tally;
    if (!measure_start(&session, &vit->model, arena, source, error) ||
        !measure(
            &tally, session,
            &(Measurement){.source = source, .examples = 0, .observe = print_classes, .context = &printer},
            error))
        return false;
    if (!isfinite(tally.loss))
        return FAIL(error, "the logits are not finite; the model's weights are damaged");
    if (s->json) print_json(json_pack("{sO}", "images", printer.results));
    return true;
}
