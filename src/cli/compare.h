// What `compare` and `report` share.
#pragma once

#include "cli/settings.h"
#include "study/study.h"

// compare.c

Runner make_runner(Command *command); // and catches the signals that stop it

const char *absolute_path(Arena *arena, const char *path, Error *error);
json_t *read_study_file(Arena *arena, const char *path, Error *error); // checks its version, and drops it
bool was_stopped(Command *command); // after a failure: if a signal caused it, says so

// Plans, trains and evaluates.
bool run_study(Study *study, Command *command, const json_t *json, const Runner *runner, Error *error);

// study_options.c

// Those of the names, and perhaps of the saved options, that were given, as a configuration would store them.
json_t *given_options(const Command *command, const char *names, bool all_saved);

#define TEST_OPTIONS                                                                                         \
    "test-data|test-digits|test-steps|test-rotate|channels|lengths|sizes|problems|depths|trials|examples"
json_t *test_options(const Command *command); // by the names that the evaluations have for them

// The study's JSON: the file's, or else one domain. The command line overrides it in every domain.
json_t *describe_study(const Command *command, Error *error);

// study_results.c

// Writes the report, and prints the tables.
bool present_study(Study *study, const Command *command, Error *error);
