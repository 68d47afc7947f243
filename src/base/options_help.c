// Prints a command's usage line and its options.
#include "base/options_rows.h"

#include <string.h>

enum { HELP_COLUMN = 30, LINE_WIDTH = 100 };

static const char *dots(const Option *option) {
    return option->kind == OPTION_TEXTS && !(option->value && strstr(option->value, "...")) ? "..." : "";
}

const char *options_usage(const Options *options) {
    const char *usage = "";
    bool named = false;
    for (const Option *option = options->table; option < options->table + options->count; option++) {
        if (!option_applies(options, option)) continue;
        if (option_is_positional(option))
            usage = arena_format(options->arena, "%s %s%s", usage, option->name, dots(option));
        else
            named = true;
    }
    return arena_format(options->arena, "%s%s", usage, named ? " [options]" : "");
}

int print_wrapped(FILE *stream, const char *text, int column, int indent) {
    while (*text) {
        int spaces = (int)strspn(text, " "), length = spaces + (int)strcspn(text + spaces, " |");
        length += text[length] == '|';
        if (column > indent && column + length > LINE_WIDTH) {
            column = fprintf(stream, "\n%*s", indent, "") - 1;
            text += spaces;
            length -= spaces;
        }
        column += fprintf(stream, "%.*s", length, text);
        text += length;
    }
    return column;
}

const char *option_synopsis(Arena *arena, const Option *option) {
    bool flag = option->kind == OPTION_FLAG, bare = flag || option_is_positional(option) || !option->value;
    bool on = flag && option->fallback && strcmp(option->fallback, "true") == 0;
    const char *label = on ? arena_format(arena, "--[no-]%s", option->name) : option_label(arena, option);
    return arena_format(arena, "%s%s%s%s", label, bare ? "" : " ", bare ? "" : option->value, dots(option));
}

const char *option_description(Arena *arena, const Option *option) {
    if (!option->fallback || !*option->fallback) return option->help;
    return arena_format(arena, "%s (default: %s)", option->help, option->fallback);
}

static void print_option(FILE *stream, const Option *option) {
    SCOPED_ARENA(arena);
    int column = print_wrapped(stream, arena_format(&arena, "  %s", option_synopsis(&arena, option)), 0, 6);
    if (column + 2 > HELP_COLUMN) {
        fputc('\n', stream);
        column = 0;
    }
    fprintf(stream, "%*s", HELP_COLUMN - column, "");
    print_wrapped(stream, option_description(&arena, option), HELP_COLUMN, HELP_COLUMN);
    fputc('\n', stream);
}

void options_print_help(const Options *options, FILE *stream) {
    const char *heading = NULL;
    for (const Option *option = options->table; option < options->table + options->count; option++) {
        if (option->kind == OPTION_HEADING) heading = option->help;
        if (!option_applies(options, option)) continue;
        if (heading) fprintf(stream, "\n%s:\n", heading);
        heading = NULL;
        print_option(stream, option);
    }
}
