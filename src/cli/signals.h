// Signals, and standard streams that are closed or that nobody reads.
#pragma once

#include "base/error.h"

#include <signal.h>

// Undoes what the parent may have left: closed standard streams, and ignored signals.
void reset_streams_and_signals(void);

// For a command whose work is in the files that it writes. Any other ends by SIGPIPE, as filters do.
void outlive_readers(void);

// Fails if standard output could not be written, unless its reader has left.
bool finish_output(Error *error);

// From now on, the first signal that asks the process to end is only noted here.
extern volatile sig_atomic_t stop_signal;
void catch_stop_signals(void);
