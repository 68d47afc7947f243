// What a test and the library that it preloads share, through the file that FAULT_PLAN names.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    FAULT_KILL,         // the process dies at that call to the disk; if it is a write, half-way through
    FAULT_FULL,         // the disk is full from that call on
    FAULT_ONCE,         // only that call fails
    FAULT_MEMORY,       // that allocation fails
    FAULT_SHORT_WRITES, // every write takes half of its bytes, and nothing fails
    FAULT_SURVEY,       // nothing fails, and `places` is filled in
    FAULT_NONE,
} Fault;

enum { MOST_PLACES = 1 << 14, TRACE_BYTES = 1 << 16 };

typedef struct {
    Fault fault;
    int64_t at; // from 1

    // The calls to the disk are those of the program and of its children; the allocations, only its own.
    int64_t calls, allocations, processes;
    bool struck;
    int64_t place_count, places[MOST_PLACES]; // the first allocation from each chain of callers
    int64_t trace_size;
    char trace[TRACE_BYTES]; // a line for each call to the disk that was let through, as "sync config.json"
} Plan;
