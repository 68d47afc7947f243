// An event file is a run of TFRecords: a length, its checksum, an Event in protocol buffers, and its
// checksum.
#include "train/tensorboard.h"

#include <errno.h>
#include <string.h>
#include <time.h>

// A field's number and wire type, from TensorFlow's event.proto and summary.proto.
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_SIMPLE = 2 << 3 | 5,
};

enum { MOST_SCALARS = 16, LONGEST_NAME = 40 };

typedef struct {
    uint8_t bytes[MOST_SCALARS * (LONGEST_NAME + 32) + 32];
    size_t size;
} Message;

static void put(Message *m, const void *bytes, size_t size) {
    memcpy(m->bytes + m->size, bytes, size);
    m->size += size;
}

static void put_varint(Message *m, uint64_t value) {
    for (; value > 127; value >>= 7) m->bytes[m->size++] = (uint8_t)(value | 128);
    m->bytes[m->size++] = (uint8_t)value;
}

static void put_nested(Message *m, int field, const void *bytes, size_t size) {
    put_varint(m, field);
    put_varint(m, size);
    put(m, bytes, size);
}

// CRC-32C, masked as TFRecords have it.
static void write_checked(FILE *events, const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
    fwrite(bytes, 1, size, events);
    fwrite(&crc, sizeof crc, 1, events);
}

static void write_event(FILE *events, int64_t step, int field, const void *bytes, size_t size) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    Message event = {.size = 0};
    put_varint(&event, EVENT_WALL_TIME);
    put(&event, &(double){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec}, 8);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_nested(&event, field, bytes, size);
    write_checked(events, &(uint64_t){event.size}, 8);
    write_checked(events, event.bytes, event.size);
}

void events_add(FILE *events, const json_t *line) {
    Message summary = {.size = 0};
    const char *name;
    json_t *number;
    int count = 0;
    json_object_foreach ((json_t *)line, name, number) {
        if (!json_is_real(number) || count++ >= MOST_SCALARS) continue;
        char tag[LONGEST_NAME + 16];
        bool held_out = strncmp(name, "val_", 4) == 0;
        int length = snprintf(tag, sizeof tag, "%s/%.*s", held_out ? "validation" : "train", LONGEST_NAME,
                              held_out ? name + 4 : name);
        Message value = {.size = 0};
        put_nested(&value, VALUE_TAG, tag, length);
        put_varint(&value, VALUE_SIMPLE);
        put(&value, &(float){(float)json_real_value(number)}, 4);
        put_nested(&summary, SUMMARY_VALUE, value.bytes, value.size);
    }
    if (count)
        write_event(events, json_integer_value(json_member(line, "step")), EVENT_SUMMARY, summary.bytes,
                    summary.size);
    fflush(events);
}

static void close_stream(void *stream) { fclose(stream); }

FILE *events_open(Arena *arena, const char *folder, Bytes metrics, Error *error) {
    static const char VERSION[] = "brain.Event:2";
    const char *path = path_join(arena, folder, EVENTS_FILE);
    FILE *events = fopen(path, "wb");
    if (!events) {
        error_set(error, false, "cannot write %s: %s", path, strerror(errno));
        return NULL;
    }
    arena_defer(arena, close_stream, events);
    write_event(events, 0, EVENT_FILE_VERSION, VERSION, sizeof VERSION - 1);
    for (const uint8_t *at = metrics.data, *end; (end = memchr(at, '\n', metrics.data + metrics.size - at));
         at = end + 1) {
        json_t *line = json_loadb((const char *)at, end - at, 0, NULL);
        events_add(events, line);
        json_decref(line);
    }
    return events;
}
