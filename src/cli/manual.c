// Prints the parts of the manual page that come from the tables. packaging/phasor.1.in has the rest.
#include "base/options_rows.h"
#include "cli/commands.h"
#include "position/position.h"

// A line of text, with what roff would take as markup, or would set as a typographer's mark, escaped.
static void print_line(const char *text) {
    fputs("\\&", stdout);
    for (; *text; text++) switch (*text) {
        case '\\': fputs("\\e", stdout); break;
        case '-': fputs("\\-", stdout); break;
        case '`': fputs("\\(ga", stdout); break;
        case '^': fputs("\\(ha", stdout); break;
        case '|': fputs("|\\:", stdout); break; // a long list of choices may break here
        default: putchar(*text);
        }
    putchar('\n');
}

static void print_item(const char *term, const char *text) {
    fputs(".TP\n.B ", stdout);
    print_line(term);
    print_line(text);
}

static void print_command(Arena *arena, const Entry *entry) {
    Options options = options_open(arena, OPTIONS, OPTION_COUNT, entry->bit, NEW(arena, Settings, 1));
    const char *usage = arena_format(arena, "phasor %s%s", entry->name, options_usage(&options));
    print_item(usage, arena_format(arena, "%s.", entry->summary));
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++)
        if (option_applies(&options, option) && option_is_positional(option))
            print_line(arena_format(arena, "%s: %s.", option->name, option->help));
}

static const char *commands_of(Arena *arena, const Option *option) {
    if (option->commands == UINT64_MAX) return "every command";
    const char *names = "";
    for (const Entry *entry = COMMANDS; entry < COMMANDS + COMMAND_COUNT; entry++)
        if (option->commands & entry->bit)
            names = arena_format(arena, "%s%s%s", names, *names ? ", " : "", entry->name);
    return names;
}

void print_manual(Arena *arena) {
    puts(".SH COMMANDS");
    for (int64_t i = 0; i < COMMAND_COUNT; i++) print_command(arena, &COMMANDS[i]);

    puts(".SH OPTIONS\nThe commands that take each option follow it in brackets.");
    for (const Option *option = OPTIONS; option < OPTIONS + OPTION_COUNT; option++) {
        if (option->kind == OPTION_HEADING) {
            printf(".SS %s\n", option->help);
        } else if (!option_is_positional(option)) {
            print_item(option_synopsis(arena, option), option_description(arena, option));
            print_line(arena_format(arena, "[%s]", commands_of(arena, option)));
        }
    }

    puts(".SH ENCODINGS");
    for (int64_t i = 0; i < ENCODING_COUNT; i++) print_item(ENCODINGS[i]->name, ENCODINGS[i]->summary);
}
