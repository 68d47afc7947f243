// Writes markup in which users' text stays text.
#include "study/chart/svg.h"

#include <math.h>
#include <openssl/evp.h>
#include <stdarg.h>
#include <string.h>
#include <utf8proc.h>

// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
const char *const PALETTE[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#3b4252"};

void viridis(uint8_t rgb[3], double share) {
    static const uint8_t STOPS[][3] = {{68, 1, 84},    {71, 45, 123},  {59, 82, 139},
                                       {44, 114, 142}, {33, 145, 140}, {40, 174, 128},
                                       {94, 201, 98},  {173, 220, 48}, {253, 231, 37}};
    double at = 8 * fmax(0, fmin(1, share));
    int stop = (int)fmin(7, at);
    for (int c = 0; c < 3; c++)
        rgb[c] = (uint8_t)lround(STOPS[stop][c] + (at - stop) * (STOPS[stop + 1][c] - STOPS[stop][c]));
}

const char *base64_text(Arena *arena, const uint8_t *bytes, int64_t size) {
    uint8_t *text = NEW(arena, uint8_t, 4 * ceil_div(size, 3) + 1);
    EVP_EncodeBlock(text, bytes, (int)size);
    return (const char *)text;
}

// Returns its size in bytes. What XML cannot hold becomes U+FFFD.
static int next_character(int32_t *code, const char *text) {
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text, (utf8proc_ssize_t)strnlen(text, 4), code);
    if (size < 1 || (*code < ' ' && *code != '\n') || *code == 0xfffe || *code == 0xffff) *code = 0xfffd;
    return size < 1 ? 1 : (int)size;
}

// Any bytes, as text in HTML or XML.
static void put_escaped(FILE *out, const char *text) {
    for (int32_t code; *text;) {
        int size = next_character(&code, text);
        if (code == 0xfffd || (code < 128 && strchr("&<>\"'", code)))
            fprintf(out, "&#%d;", code);
        else
            fwrite(text, 1, size, out);
        text += size;
    }
}

void put(FILE *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    for (; *format; format++) {
        switch (*format == '%' ? *++format : 0) {
        case 's': put_escaped(out, va_arg(arguments, const char *)); break;
        case 'r': fputs(va_arg(arguments, const char *), out); break;
        case 'f': fprintf(out, "%.1f", va_arg(arguments, double)); break;
        case 'd': fprintf(out, "%d", va_arg(arguments, int)); break;
        default: fputc(*format, out);
        }
    }
    va_end(arguments);
}

static double character_width(int32_t code) {
    if (code >= 128) return utf8proc_charwidth(code) > 1 ? 15 : 10;
    if (strchr("ijl.,:;'|! ", code)) return 3.8;
    if (strchr("frt-()", code)) return 4.8;
    if (strchr("mwMW@%", code)) return 11.6;
    return code >= 'A' && code < 'a' ? 9 : 7.2;
}

double text_width(const char *text) {
    double width = 0;
    for (int32_t code; *text; width += character_width(code)) text += next_character(&code, text);
    return width;
}

const char *text_cut(Arena *arena, const char *text, double width) {
    if (text_width(text) <= width) return text;
    int kept = 0;
    for (int32_t code;;) {
        int size = next_character(&code, text + kept);
        if ((width -= character_width(code)) < 12) return arena_format(arena, "%.*s…", kept, text);
        kept += size;
    }
}

void svg_begin(FILE *out, double width, double height, const char *heading) {
    SCOPED_ARENA(scratch);
    put(out,
        "<svg xmlns='http://www.w3.org/2000/svg' class='phasor' role='img' width='%f' height='%f' viewBox='0 "
        "0 %f %f' "
        "font-family='Helvetica,Arial,sans-serif' font-size='12'><rect class='paper' width='100%%' "
        "height='100%%' fill='#fff'/>\n",
        width, height, width, height);
    if (heading)
        put(out, "<text class='ink' x='4' y='15' fill='#1c2330' font-weight='bold'>%s</text>",
            text_cut(&scratch, heading, 0.9 * (width - 8)));
}

void svg_text(FILE *out, double x, double y, Anchor anchor, bool strong, const char *text) {
    put(out,
        anchor == ANCHOR_UPRIGHT ? "<text transform='translate(%f %f) rotate(-90)'" : "<text x='%f' y='%f'",
        x, y);
    put(out, " text-anchor='%r' %r>%s</text>", (const char *[]){"start", "middle", "end", "middle"}[anchor],
        strong ? INK_TEXT : "class='soft' fill='#5b6575'", text);
}
