// The table of options.
#include "cli/settings.h"

#include "llm/sources.h"

#include <string.h>

enum {
    TRAINS = TRAIN | COMPARE,
    STUDIES = COMPARE | REPORT,
    BUILDS = TRAINS | BENCH,
    RUNS = BUILDS | LOADS,
    TOKENIZES = PREPARE | TOKENIZER_TRAIN,
    READS_IMAGES = TRAINS | ACCURACY | SYMMETRY | INSPECT,
};

// name, kind, field, commands, then what the help calls the value, the help, the default, and the range.
#define OPTION(word, type, field, ...)                                                                       \
    { .name = (word), .kind = OPTION_##type, .offset = offsetof(Settings, field), .commands = __VA_ARGS__ }
#define SAVED(...) OPTION(__VA_ARGS__, .saved = true)
#define HEADING(title)                                                                                       \
    { .kind = OPTION_HEADING, .commands = UINT64_MAX, .help = (title) }

// clang-format off
const Option OPTIONS[] = {
    OPTION("MODEL", TEXT, model, LOADS, NULL, "the folder of a run or a model, or a name on the Hugging Face hub"),
    OPTION("IMAGE", TEXTS, files, CLASSIFY, NULL, "PNG, JPEG or .npy files, or folders of them"),
    OPTION("TOKENIZER", TEXT, tokenizer, ENCODE | DECODE, NULL, "bytes, a tokenizer's file, or a folder with one"),
    OPTION("ID", TEXTS, files, DECODE, NULL, "(default: those on standard input)"),
    OPTION("WORKLOAD", TEXT, workload, BENCH, NULL, "arithmetic, small, long, paper or vit"),
    OPTION("STUDY", TEXT, study, COMPARE, NULL, "a study's file, or its folder to continue (default: the options below)"),
    OPTION("DIR", TEXTS, files, REPORT, NULL, "finished runs, folders of them, or one study's folder"),

    HEADING("Study"),
    OPTION("pos", TEXT, position.name, COMPARE, "A,B,...", "the encodings to compare; the first is the baseline"),
    OPTION("seeds", INTEGER, seeds, COMPARE, "N", "runs of each, from --seed on (default: 3)", NULL, 1, MAX_SEEDS),
    OPTION("rates", TEXT, rates, COMPARE, "X,...", "learning rates, of which each encoding gets its best"),
    OPTION("out", TEXT, out, COMPARE, "DIR", "for the runs and the report (default: runs/study, or by the file's name)"),
    OPTION("out", TEXT, out, REPORT, "DIR", "for the report (default: runs/report, or the study's folder)"),
    OPTION("set", TEXTS, changes, COMPARE, "DOMAIN.NAME=X...", "change a training option in one domain of the file"),
    OPTION("jobs", INTEGER, jobs, COMPARE, "N", "runs side by side (default: one a thread)", NULL, 1, 1024),
    OPTION("dry-run", FLAG, dry_run, COMPARE, NULL, "check the study and estimate its time"),
    OPTION("measure", CHOICE, measure, STUDIES, MEASURE_NAMES, "the evaluation", "auto"),
    OPTION("test-data", TEXTS, test_data, STUDIES, "PATH...", "(default: what training held out)"),
    OPTION("test-digits", INTEGER, test_digits, STUDIES, "N", "(default: twice the trained)", NULL, 1, MAX_DIGITS),
    OPTION("lengths", INTEGERS, lengths, STUDIES, "N,...", "to test at (default: 1, 2 and 4 times the trained)",
           NULL, 2, MAX_LENGTH),
    OPTION("sizes", TEXT, sizes, STUDIES, "SIZE,...", "to test at (default: 1, 1.5 and 2 times the trained)"),

    HEADING("Data"),
    SAVED("task", CHOICE, task, TRAINS, "none|addition|passkey|multikey|multivalue|tracking|copy",
          "generate the data"),
    SAVED("probe-items", INTEGER, probe_items, TRAINS | PASSKEY, "N",
          "keys, values, variables or tokens to copy (default: by the task)", NULL, 1, 100000),
    SAVED("max-digits", INTEGER, max_digits, TRAINS, "N", "of an operand (default: 5)", NULL, 1, MAX_DIGITS),
    SAVED("data", TEXTS, data, TRAINS, "PATH...", "text, input/output rows, token shards or images", .path = true),
    OPTION("data", TEXTS, data, TOKENIZES | ENCODE | PERPLEXITY, "PATH...", "files or folders of text"),
    OPTION("data", TEXTS, data, SCORE, "FILE...", "JSON Lines, each row with `text` or `ids`"),
    OPTION("data", TEXTS, data, SCROLLS, "PATH...", "a task's zip, folder or JSON Lines, or a folder of tasks"),
    OPTION("data", TEXTS, data, ACCURACY, "PATH", "labelled images; their test split, if any"),
    OPTION("data", TEXTS, data, SYMMETRY, "PATH", "text or labelled images (default: noise)"),
    OPTION("data", TEXTS, data, INSPECT, "PATH", "text or labelled images (default: the task trained on)"),
    SAVED("val-data", TEXTS, val_data, TRAINS, "PATH...", "data to validate on", .path = true),
    SAVED("val-fraction", REAL, val_fraction, TRAINS, "SHARE",
          "the end of the data to validate on, if there is no other", "0.05", 0, 0.99),
    SAVED("train-fraction", REAL, train_fraction, TRAINS, "SHARE", "of the rest, to train on", "1", 1e-9, 1),
    SAVED("tokenizer", TEXT, tokenizer, TRAINS | PREPARE, "NAME",
          "bytes, sentencepiece (the default, trained on the data) or a file", .path = true),
    SAVED("vocab-size", INTEGER, vocab_size, BUILDS | TOKENIZES, "N",
          "tokens (default: by the size of the text)", NULL, 2, MAX_VOCAB_SIZE),
    SAVED("seq-len", INTEGER, seq_len, BUILDS, "N", "tokens in a sequence (default: 256)", NULL, 1, MAX_LENGTH),
    SAVED("output-tokens", INTEGER, output_tokens, TRAINS, "N",
          "of a row's `output` to keep, at most (default: half a sequence)", NULL, 1, MAX_LENGTH),
    SAVED("mask-documents", FLAG, mask_documents, TRAINS, NULL, "keep attention within each document"),
    SAVED("raw-tokens", FLAG, raw_tokens, TRAINS | PERPLEXITY | INSPECT, NULL, "the files are uint16 tokens with no header"),
    OPTION("shard-tokens", INTEGER, shard_tokens, PREPARE, "N", "tokens in a shard", "1e8", 1, INT32_MAX),
    OPTION("text", TEXT, text, ENCODE, "TEXT", "instead of --data or standard input"),
    SAVED("skip-bad-images", FLAG, skip_bad_images, READS_IMAGES, NULL, "count files that do not decode, and go on"),
    SAVED("npy-layout", TEXT, npy_layout, READS_IMAGES, "AXES", "of an ambiguous array, such as nchw"),

    HEADING("Run"),
    OPTION("out", TEXT, out, TRAIN, "DIR", "the run's folder (default: a new one under runs/)"),
    OPTION("out", TEXT, out, SCROLLS, "DIR", "for the predictions and the submission"),
    OPTION("out", TEXT, out, TOKENIZES | EXPORT, "DIR", "the folder to write"),
    OPTION("resume", TEXT, resume, TRAIN, "DIR", "continue this run exactly"),
    SAVED("init", TEXT, init, TRAINS, "MODEL", "start from this model's weights", .path = true),
    SAVED("tune", CHOICE, tuning.kind, TRAINS, TUNING_NAMES,
          "with --init: all weights; or norms and embeddings, with the encoding's or with LoRA", "all"),
    SAVED("lora-rank", INTEGER, tuning.rank, TRAINS, "N", "on q, k, v and o", "8", 2, 1024),
    OPTION("overwrite", FLAG, overwrite, TRAIN | TOKENIZER_TRAIN | SCROLLS | EXPORT, NULL, "replace what --out holds"),
    OPTION("dry-run", FLAG, dry_run, TRAIN, NULL, "print parameters, memory and expected time"),
    SAVED("steps", INTEGER, recipe.steps, BUILDS, "N", "updates to make", NULL, 1, 1e10),
    OPTION("max-time", REAL, max_time, TRAINS, "SECONDS",
           "choose the steps to fit (default: 300; addition has its own steps)", NULL, 0.1, 1e9),
    OPTION("save-every", INTEGER, save_every, TRAINS, "N", "steps (default: ten minutes)", NULL, 1, 1e10),
    OPTION("eval-every", INTEGER, eval_every, TRAINS, "N", "steps; 0 for never (default: a tenth of the run)",
           NULL, 0, 1e10),
    SAVED("seed", INTEGER, recipe.seed, BUILDS | GENERATE | ADDITION | PASSKEY | SCROLLS,
          "N", "of every random draw", "0", 0, 9e15),

    HEADING("Model"),
    SAVED("model", CHOICE, family, TRAINS, "llama|gpt2|vit", "the architecture", "llama"),
    SAVED("preset", CHOICE, preset, TRAINS, "auto|tiny|small|paper", "sizes and recipe", "auto"),
    SAVED("dim", INTEGER, stack.dim, BUILDS, "N", "width (default: to suit the data and time)", NULL, 2, MAX_WIDTH),
    SAVED("layers", INTEGER, stack.layers, BUILDS, "N", "blocks", NULL, 1, MAX_LAYERS),
    SAVED("heads", INTEGER, stack.heads, BUILDS, "N", "query heads", NULL, 1, MAX_HEADS),
    SAVED("kv-heads", INTEGER, stack.kv_heads, BUILDS, "N", "key/value heads (default: all)", NULL, 1, MAX_HEADS),
    SAVED("head-dim", INTEGER, stack.head_dim, BUILDS, "N", "(default: dim / heads)", NULL, 2, MAX_HEAD_DIM),
    SAVED("ffn", INTEGER, stack.ffn, BUILDS, "N", "the FFN's inner width", NULL, 2, 4 * MAX_WIDTH),
    SAVED("tie", FLAG, tie, BUILDS, NULL, "use the embedding as the head", "false"),
    SAVED("dropout", REAL, stack.dropout, BUILDS, "P", "on each branch's output", "0", 0, 0.95),

    HEADING("Positions"),
    SAVED("pos", TEXT, position.name, TRAIN | BENCH, "NAME", "see `phasor encodings`; + combines (default: rope)"),
    SAVED("rope-base", REAL, position.base, BUILDS, "X", "(default: 10000; on grids 100)", NULL, 1.0001, 1e15),
    SAVED("rope-scaling", CHOICE, position.scaling.kind, RUNS, SCALING_NAMES, "stretch the frequencies", "auto"),
    SAVED("rope-factor", REAL, position.scaling.factor, RUNS, "X",
          "by this much (default: to the length in use)", NULL, 1, 1e6),
    SAVED("rope-original-length", INTEGER, position.scaling.original_length, RUNS, "N",
          "from this length (default: the trained one)", NULL, 2, MAX_LENGTH),
    SAVED("yarn-beta-fast", REAL, position.scaling.beta_fast, RUNS, "TURNS",
          "faster pairs are kept (default: 32)", NULL, 1e-6, 1e6),
    SAVED("yarn-beta-slow", REAL, position.scaling.beta_slow, RUNS, "TURNS",
          "slower pairs are stretched in full (default: 1)", NULL, 1e-6, 1e6),
    SAVED("pos-block", INTEGER, position.block, BUILDS, "N",
          "channels in a block of liere or comrope (default: 8)", NULL, 2, 256),
    SAVED("pos-places", INTEGER, position.places, BUILDS, "N",
          "learned's rows, random-rope's range, abacus's offsets or fire's threshold", NULL, 1, MAX_LENGTH),
    SAVED("coordinates", CHOICE, position.coordinates, BUILDS, COORDINATE_NAMES, "of a grid", "auto"),
    SAVED("tape-variant", CHOICE, position.tape, BUILDS, TAPE_NAMES, "an ablation of TAPE", "full"),
    SAVED("tape-inner", INTEGER, position.tape_inner, BUILDS, "N",
          "the position MLP's width (default: 4 a head)", NULL, 1, 4 * MAX_HEADS),

    HEADING("Images"),
    SAVED("image-size", TEXT, image_size, BUILDS, "SIZE", "such as 32, 32x64 or 16x32x32 (default: the data's)"),
    SAVED("image-fit", CHOICE, fit, TRAINS, FIT_NAMES, "for pictures of another shape", "stretch"),
    SAVED("patch", INTEGER, patch, BUILDS, "N", "a patch's side, in pixels", NULL, 1, 1024),
    SAVED("pooling", CHOICE, pooling, BUILDS, POOLING_NAMES, "a class token, or the mean", "cls"),
    SAVED("block", CHOICE, block, BUILDS, "gelu|swiglu", "with LayerNorm, or with RMSNorm", "swiglu"),
    SAVED("drop-path", REAL, stack.drop_path, BUILDS, "P", "stochastic depth, at the last block", "0", 0, 0.95),
    SAVED("label-smoothing", REAL, label_smoothing, BUILDS, "SHARE", "spread over all classes", "0.1", 0, 0.99),
    SAVED("crop", INTEGER, augmentation.crop, BUILDS, "N", "shift by up to this many pixels", "0", 0, IMAGE_MAX_SIDE),
    SAVED("crop-area", REAL, augmentation.crop_area, BUILDS, "SHARE", "zoom to a box at least this large", "0", 0, 1),
    SAVED("flip", REAL, augmentation.flip, BUILDS, "P", "mirror left and right", "0", 0, 1),
    SAVED("color-jitter", REAL, augmentation.color_jitter, BUILDS, "X", "vary the colours", "0", 0, 1),
    SAVED("mixup", REAL, augmentation.mixup, BUILDS, "ALPHA", "blend two images", "0", 0, 100),
    SAVED("cutmix", REAL, augmentation.cutmix, BUILDS, "ALPHA", "paste in a box of another", "0", 0, 100),

    HEADING("Optimiser"),
    SAVED("optimizer", CHOICE, recipe.optimizer.kind, BUILDS, OPTIMIZER_NAMES, "for the blocks' matrices", "muon"),
    SAVED("batch-size", INTEGER, recipe.batch_size, BUILDS, "N",
          "sequences in a step; memory hardly grows with it", NULL, 1, 1 << 24),
    SAVED("lr", REAL, recipe.rate, BUILDS, "X", "the peak rate (default: by the width)", NULL, 1e-30, 1e38),
    SAVED("schedule", CHOICE, recipe.schedule, TRAINS, SCHEDULE_NAMES, "how the rate falls to 0", "linear"),
    SAVED("warmup", REAL, recipe.warmup, TRAINS, "SHARE", "of the steps, in which it rises", "0.05", 0, 1),
    SAVED("decay", REAL, recipe.decay, TRAINS, "SHARE", "of the steps, in which it falls", "0.7", 0, 1),
    SAVED("weight-decay", REAL, recipe.optimizer.weight_decay, BUILDS, "X", "on matrices", "0.1", 0, 100),
    SAVED("clip", REAL, recipe.clip, BUILDS, "NORM", "of the gradient; 0 for none", "1", 0, 1e30),
    SAVED("beta1", REAL, recipe.optimizer.beta1, BUILDS, "X", "Adam's", "0.9", 0, 0.99999),
    SAVED("beta2", REAL, recipe.optimizer.beta2, BUILDS, "X", "Adam's", "0.99", 0, 0.99999),
    SAVED("momentum", REAL, recipe.optimizer.momentum, BUILDS, "X", "Muon's", "0.95", 0, 0.99999),

    HEADING("Sampling"),
    OPTION("prompt", TEXT, prompt, GENERATE, "TEXT", "to continue", ""),
    OPTION("max-tokens", INTEGER, sampling.max_tokens, GENERATE, "N", "(default: 256, or what fits)", NULL, 0, MAX_LENGTH),
    OPTION("temperature", REAL, sampling.temperature, GENERATE, "X",
           "0 for the likeliest token (default: 0.8; for addition 0)", NULL, 0, 1e6),
    OPTION("top-k", INTEGER, sampling.top_k, GENERATE, "N", "likeliest tokens to draw from; 0 for all", "0", 0, 1e9),
    OPTION("top-p", REAL, sampling.top_p, GENERATE, "SHARE", "of the probability to draw from", "1", 0, 1),

    HEADING("Evaluation"),
    OPTION("max-digits", INTEGER, max_digits, ADDITION, "N", "(default: twice the trained)", NULL, 1, MAX_DIGITS),
    OPTION("problems", INTEGER, problems, ADDITION | STUDIES, "N", "for each pair of lengths", "100", 1, 1e9),
    OPTION("lengths", INTEGERS, lengths, PERPLEXITY | PASSKEY, "N,...", "in tokens (default: the trained)",
           NULL, 1, MAX_LENGTH),
    OPTION("stride", INTEGER, stride, PERPLEXITY, "N", "between windows (default: the length)", NULL, 1, MAX_LENGTH),
    OPTION("max-tokens", INTEGER, max_tokens, PERPLEXITY, "N", "score only the first so many", NULL, 1, 9e15),
    OPTION("from", REAL, from, PERPLEXITY | ACCURACY | INSPECT, "SHARE", "of the way through the data, to begin; a test split stays whole",
           "0", 0, 1),
    OPTION("to", REAL, to, PERPLEXITY | ACCURACY | INSPECT, "SHARE", "and to end", "1", 0, 1),
    OPTION("task", CHOICE, probe, PASSKEY, "auto|addition|passkey|multikey|multivalue|tracking|copy",
           "the probe (default: the one trained on, or passkey)", "auto"),
    OPTION("depths", TEXT, depths, PASSKEY | STUDIES, "SHARE,...", "of the way through the prompt", "0,0.25,0.5,0.75,1"),
    OPTION("trials", INTEGER, trials, PASSKEY | STUDIES, "N", "for each length and depth", "20", 1, 1e6),
    OPTION("task", TEXT, scrolls_task, SCROLLS, "NAME", "such as qasper, or all (default: by the data's name)"),
    OPTION("split", TEXT, split, SCROLLS, "NAME", "validation, test or train", "validation"),
    OPTION("predictions", TEXT, predictions, SCROLLS, "FILE", "score these, without a model"),
    OPTION("seq-len", INTEGER, seq_len, SCROLLS, "N", "of prompt and answer (default: the trained)", NULL, 2, MAX_LENGTH),
    OPTION("max-tokens", INTEGER, max_tokens, SCROLLS, "N", "of an answer (default: by the task)", NULL, 1, MAX_LENGTH),
    OPTION("examples", INTEGER, examples, SCROLLS | ACCURACY | STUDIES, "N", "evaluate only so many", NULL, 1, 1e9),
    OPTION("rank-only", FLAG, rank_only, SCROLLS, NULL, "only rank the options of quality and contract_nli"),
    OPTION("sizes", TEXT, sizes, ACCURACY, "SIZE,...", "such as 28,56,28x56 (default: the trained)"),
    OPTION("top", INTEGER, top, CLASSIFY, "N", "likeliest classes to show", "1", 1, DATASET_MAX_CLASSES),

    HEADING("Machine"),
    OPTION("device", CHOICE, backend.device, RUNS & ~(EXPORT | INSPECT), "auto|cpu|cuda", "where to compute", "auto"),
    SAVED("precision", CHOICE, backend.precision, RUNS & ~EXPORT, "auto|fp32|bf16", "of matrix products", "auto"),
    OPTION("precision", CHOICE, stored_type, EXPORT, "fp32|fp16|bf16", "of the stored weights", "fp32"),
    OPTION("recompute", FLAG, recipe.recompute, BUILDS, NULL,
           "keep only each block's input (default: when memory is short)"),
    OPTION("threads", INTEGER, backend.threads, RUNS | TOKENIZES | REPORT, "N", "(default: the usable cores)", NULL, 1, 1024),
    OPTION("profile", FLAG, profile, TRAIN | BENCH, NULL, "show the time of each operation"),
    OPTION("json", FLAG, json, UINT64_MAX, NULL, "end the output with one JSON object"),
};
// clang-format on

const int64_t OPTION_COUNT = COUNT(OPTIONS);

bool refuse_options(const Command *command, const char *names, const char *where, Error *error) {
    if (command->settings->resume) return true; // a saved run has them all
    for (char *rest = arena_format(command->arena, "%s", names); rest;) {
        const char *name = strsep(&rest, " ");
        if (given(command, name))
            return FAIL_USAGE(error, "--%s does not apply %s; leave it out", name, where);
    }
    return true;
}
