// Private to this folder: llm.c's token shards, and the manifest that `prepare` puts beside them.
#pragma once

#include "tokenizer/corpus.h"

// Maps the source's shards as the corpus's pieces. A manifest supplies vocab_size if that is still 0.
bool shards_open(Corpus *corpus, Arena *arena, const CorpusSource *source, Error *error);
