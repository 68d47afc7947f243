// What `compare` and `report` share.
#pragma once

#include "cli/settings.h"
#include "study/study.h"

// compare.c

Runner make_runner(Command *command); // and catches the signals that stop it
json_t *test_options(const Command *command);

// Plans, trains and evaluates.
bool run_study(Study *study, Command *command, const json_t *json, const Runner *runner, Error *error);

// report.c

// Writes the report, and prints the tables.
bool present_study(Study *study, const Command *command, Error *error);
