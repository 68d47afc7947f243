// What train.json keeps of a command, and how a resumed run is held to it.
#pragma once

#include "cli/job.h"

// Takes the options from the record of the run that --resume names. Paths that have moved are updated in it.
json_t *record_load(Command *command, Error *error);

// Fails if the job's data or tokenizer is not what the run began with.
bool record_matches(const json_t *record, const Job *job, Error *error);

json_t *record_new(const Job *job); // once every option is settled
