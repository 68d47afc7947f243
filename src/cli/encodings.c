// phasor encodings: lists the registry.
#include "cli/settings.h"
#include "cli/terminal.h"

bool command_encodings(Command *command, UNUSED Error *error) {
    const char *row = "%-19s%-7s%-26s%-45s%s\n";
    json_t *list = json_keep(command->arena, json_array());
    printf(row, "name", "axes", "parameters", "what it is", "guarantee");
    for (int64_t i = 0; i < ENCODING_COUNT; i++) {
        const Encoding *e = ENCODINGS[i];
        json_t *axes = json_array();
        const char *text = "";
        for (int count = 1; count <= MAX_AXES; count++) {
            if (!(e->axes & 1 << count)) continue;
            json_array_append_new(axes, json_integer(count));
            text = arena_format(command->arena, "%s%d ", text, count);
        }
        printf(row, e->name, text, e->parameters, e->summary, e->guarantee);
        json_array_append_new(list,
                              json_pack("{ss so ss ss ss}", "name", e->name, "axes", axes, "parameters",
                                        e->parameters, "summary", e->summary, "guarantee", e->guarantee));
    }
    puts("\nText has 1 axis, images 2 and volumes 3. + combines, as in tape+mixed or rope+abacus.\n"
         "L layers, H heads of width d, D model width, M axes, T places, b block size.");
    if (command->settings->json) print_json(json_pack("{sO}", "encodings", list));
    return true;
}
