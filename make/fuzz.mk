# make fuzz     runs each parser of tests/fuzz/ under libFuzzer, ASan and UBSan, one after another.
#               SECONDS is the time for each, and PARSERS picks some.

SECONDS ?= 300
PARSERS ?= safetensors config bpe sentencepiece shards idx cifar npy picture study
FUZZ := $(BUILD)/fuzz
FUZZ_CC ?= clang
# pointer-overflow would flag NULL + 0, which is the end of every empty list.
FUZZ_FLAGS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize=pointer-overflow -fno-sanitize-recover=all

HARNESS := $(filter-out %/main.c,$(wildcard tests/fuzz/*.c))
$(BUILD)/test_parsers: $(HARNESS:%=$(BUILD)/%.o)

# The kernels read no file, and are too slow to compile twice.
FUZZED := $(filter-out src/cli/%,$(SOURCES)) $(HARNESS) tests/fuzz/main.c
$(FUZZ)/%.o: %
	@mkdir -p $(@D)
	$(FUZZ_CC) -std=$(if $(filter %.cc,$<),c++17,c11) $(INCLUDES) -MMD -MP $(FUZZ_FLAGS) \
	    $(if $(filter src/%,$<),-fsanitize=fuzzer-no-link) -Wno-pass-failed -c $< -o $@

$(FUZZ)/fuzzer: $(FUZZED:%=$(FUZZ)/%.o) $(TARGETS:%=$(BUILD)/targets/%.o)
	$(FUZZ_CC) --driver-mode=g++ $^ $(LINK) $(FUZZ_FLAGS) -fsanitize=fuzzer -Wl,--wrap=file_map -o $@

fuzz:
	@scripts/install-packages.sh build fuzz
	@$(MAKE) -s $(FUZZ)/fuzzer
	@for parser in $(PARSERS); do mkdir -p $(FUZZ)/$$parser && TMPDIR=/dev/shm PARSER=$$parser $(FUZZ)/fuzzer $(FUZZ)/$$parser \
	    -max_total_time=$(SECONDS) -timeout=20 -rss_limit_mb=1024 -artifact_prefix=$(FUZZ)/$$parser- || exit 1; done

.PHONY: fuzz
-include $(wildcard $(FUZZED:%=$(FUZZ)/%.d))
