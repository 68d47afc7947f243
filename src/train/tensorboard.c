// An event file is a run of TFRecords: a length, its checksum, an Event in protocol buffers, and its
// checksum.
#include "train/tensorboard.h"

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
    uint8_t bytes[MOST_SCALARS * (LONGEST_NAME + 32) + 64];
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
static void put_checked(Message *record, const void *bytes, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)bytes)[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    }
    crc = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
    put(record, bytes, size);
    put(record, &crc, sizeof crc);
}

static void write_event(LogFile *events, int64_t step, int field, const void *bytes, size_t size) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    Message event = {.size = 0}, record = {.size = 0};
    put_varint(&event, EVENT_WALL_TIME);
    put(&event, &(double){(double)now.tv_sec + 1e-9 * (double)now.tv_nsec}, 8);
    put_varint(&event, EVENT_STEP);
    put_varint(&event, step);
    put_nested(&event, field, bytes, size);
    put_checked(&record, &(uint64_t){event.size}, 8);
    put_checked(&record, event.bytes, event.size);
    log_append(events, record.bytes, (int64_t)record.size);
}

void events_add(LogFile *events, const json_t *line) {
    static const char VERSION[] = "brain.Event:2";
    if (!events->size) write_event(events, 0, EVENT_FILE_VERSION, VERSION, sizeof VERSION - 1);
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
}
