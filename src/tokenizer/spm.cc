// Calls into SentencePiece, which is C++.
#include "tokenizer/spm.h"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>
#include <sstream>

struct Spm : sentencepiece::SentencePieceProcessor {};

Spm *spm_load(const void *file, int64_t size) try {
    auto spm = std::make_unique<Spm>();
    bool loaded = spm_is_sound(file, size) &&
                  spm->LoadFromSerializedProto({static_cast<const char *>(file), size_t(size)}).ok();
    return loaded ? spm.release() : nullptr;
} catch (const std::exception &) { // from its trie, as for a piece that starts with a NUL
    return nullptr;
}

void spm_free(void *spm) { delete static_cast<Spm *>(spm); }

SpmIds spm_ids(const Spm *spm) { return {spm->GetPieceSize(), spm->unk_id(), spm->bos_id(), spm->eos_id()}; }

Piece spm_piece(const Spm *spm, int32_t id) {
    const auto &name = spm->IdToPiece(id);
    PieceKind kind = spm->IsControl(id) || spm->IsUnknown(id) ? PIECE_SPECIAL : PIECE_TEXT;
    return {name.data(), int64_t(name.size()), spm->IsByte(id) ? PIECE_BYTE : kind};
}

bool spm_encode(const Spm *spm, const char *text, int64_t size, void (*take)(void *, int32_t),
                void *context) {
    std::vector<int> ids;
    if (!spm->Encode({text, size_t(size)}, &ids).ok()) return false;
    for (int id : ids) take(context, id);
    return true;
}

namespace {
using Status = decltype(std::declval<Spm>().status()); // its namespace depends on the version

struct Sentences : sentencepiece::SentenceIterator {
    const char *at, *end;
    std::string sentence;

    Sentences(const char *text, int64_t size) : at(text), end(text + size), sentence(text) {}
    bool done() const override { return at >= end; }
    void Next() override {
        at += sentence.size() + 1;
        if (at < end) sentence = at;
    }
    const std::string &value() const override { return sentence; }
    Status status() const override { return {}; }
};
} // namespace

bool spm_train(const char *options, const char *sentences, int64_t size,
               void (*take)(void *, const char *, int64_t), void *context) {
    // As a map, since the library logs options given as a string before it reads the log level.
    std::unordered_map<std::string, std::string> settings;
    std::istringstream words(options);
    for (std::string key, value; words >> key >> value;) settings[key] = value;
    Sentences iterator(sentences, size);
    std::string result;
    Status status = sentencepiece::SentencePieceTrainer::Train(settings, &iterator, &result);
    if (!status.ok()) result = status.ToString();
    take(context, result.data(), int64_t(result.size()));
    return status.ok();
}
