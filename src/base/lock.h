// Keeps a folder to one writing process. The system drops a lock when its process ends, however it ends.
#pragma once

#include "base/arena.h"
#include "base/error.h"

// Both create the folder if need be, and hold it until the arena is freed. A new folder that is still empty
// then goes.
bool folder_lock(Arena *arena, const char *folder, Error *error);         // fails if another process holds it
bool folder_lock_in_turn(Arena *arena, const char *folder, Error *error); // waits for that one
