// phasor eval accuracy
#include "cli/inputs.h"
#include "cli/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

bool command_accuracy(Command *command, Error *error) {
    const Settings *s = command->settings;
    Arena *arena = command->arena;
    Vit *vit = load_classifier(command, error);
    if (!vit) return false;
    LIST(ImageShape) sizes = {0};
    char *rest = arena_format(arena, "%s", s->sizes ? s->sizes : image_size_text(arena, vit->config.image));
    while (rest) {
        ImageShape size;
        if (!image_size_parse(&size, strsep(&rest, ","), vit->config.image, error) ||
            !vit_resize(vit, size, error))
            return false;
        PUSH(arena, sizes, size);
    }
    Images images = {vit, .augmentation.rotate = s->test_rotate};
    if (!open_test_images(&images, command, s->examples, error)) return false;

    printf("%" PRId64 " images%s%s; trained at %s\n\n%12s%10s%10s\n", images.split.count,
           images.dataset->test.count ? " of the test split" : "", s->test_rotate ? ", turned at random" : "",
           image_size_text(arena, vit->config.image), "size", "accuracy", "loss");
    json_t *results = json_keep(arena, json_array());
    for (int64_t i = 0; i < sizes.count; i++) {
        SCOPED_ARENA(scratch);
        Session session;
        Tally tally;
        if (!vit_resize(vit, sizes.items[i], error)) return false;
        const Source *source = images_source(&scratch, &images);
        if (!measure_start(&session, &vit->model, &scratch, source, error) ||
            !measure(&tally, session, &(Measurement){.source = source}, error))
            return false;
        if (!isfinite(tally.loss))
            return FAIL(error, "the loss is not finite; the model's weights are damaged");
        double accuracy = (double)tally.correct / (double)tally.examples,
               loss = tally.loss / (double)tally.targets;
        const char *size = image_size_text(&scratch, sizes.items[i]);
        printf("%12s%9.2f%%%10.4f\n", size, 100 * accuracy, loss);
        fflush(stdout);
        json_array_append_new(results,
                              json_pack("{ss sf sf}", "size", size, "accuracy", accuracy, "loss", loss));
    }
    if (s->json)
        print_json(json_pack("{sO sI sO}", "accuracy", json_member(json_array_get(results, 0), "accuracy"),
                             "images", (json_int_t)images.split.count, "sizes", results));
    return true;
}
