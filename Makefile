# make          builds build/phasor, with CUDA if nvcc is on the PATH (see cuda.mk; CUDA=0 leaves it out)
#               and with MPI if mpicc is (MPI=0 leaves it out)
# make demo     compares RoPE, YaRN and TAPE in a small study
# make test     builds and runs the tests; SANITIZE=1 runs them under ASan and UBSan
# make lint     checks format and runs the static analysers
# make gpu-bundle, then on a machine with a GPU make gpu-check: see scripts/gpu-check.sh
# demo, test, lint and gpu-bundle first install any Debian or Ubuntu package that is missing.

BUILD ?= build$(if $(SANITIZE),/sanitize)
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)
CXXFLAGS ?= $(CFLAGS)
PKG_CONFIG ?= pkg-config
MPICC ?= mpicc
MPI ?= $(if $(shell command -v $(MPICC)),1,0)
MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc)) --no-print-directory

LIBRARIES := jansson libutf8proc sentencepiece libpcre2-8 zlib libpng libjpeg libexif libcurl libcrypto libarchive
INSTRUMENT := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all)
INCLUDES = -Isrc -D_GNU_SOURCE -fopenmp $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(LIBRARIES)))
COMPILE = $(INCLUDES) -Wall -Wextra $(if $(CI),-Werror) -MMD -MP $(INSTRUMENT) $(CPPFLAGS)
LINK = $(LDFLAGS) -fopenmp $(INSTRUMENT) $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lm

# $(call record,NAME,TEXT) is a file that changes when TEXT does, so that a change of options rebuilds.
record = $(shell mkdir -p $(BUILD); f=$(BUILD)/$(1).txt; echo '$(2)' | cmp -s - $$f || echo '$(2)' >$$f; echo $$f)

# The CPU kernels are compiled once for each of these, and chosen at run time.
TARGETS := portable_fp32 portable_bf16
ifneq (,$(findstring x86_64,$(shell $(CC) -dumpmachine)))
TARGETS := avx512_bf16 avx512_fp32 avx2_bf16 avx2_fp32 $(TARGETS)
endif
FLAGS_avx2 := -mavx2 -mfma
FLAGS_avx512 := $(FLAGS_avx2) -mavx512f -mavx512bw -mavx512vl -mavx512dq -mbmi2
FLAGS_avx512_bf16 := -mavx512bf16 -mavx512vnni
target_flags = -DTARGET=$(1) -DOPERAND=$(if $(findstring bf16,$(1)),BF16,F32) -ffp-contract=fast -fno-math-errno \
    $(FLAGS_$(firstword $(subst _, ,$(1)))) $(FLAGS_$(1))

SOURCES := $(filter-out %/target.c src/base/mpi/%,$(wildcard src/*/*.c src/*/*/*.c src/*/*.cc))
OBJECTS := $(TARGETS:%=$(BUILD)/targets/%.o) $(patsubst %,$(BUILD)/%.o,$(filter-out src/cli/%,$(SOURCES)))
CLI := $(patsubst %,$(BUILD)/%.o,$(filter src/cli/%,$(SOURCES)))
TESTS := $(patsubst tests/%.c,$(BUILD)/%,$(wildcard tests/test_*.c)) $(BUILD)/emulated/test_kernels
TEST_SUPPORT := $(patsubst %,$(BUILD)/%.o,$(filter-out tests/test_%,$(wildcard tests/*.c)))

# What every program is linked from. cuda.mk adds to it.
PROGRAM := $(OBJECTS)
include cuda.mk
.DEFAULT_GOAL := $(BUILD)/phasor

$(BUILD)/phasor: $(PROGRAM) $(CLI)
	$(CXX) $(filter %.o,$^) $(LINK) $(DEVICE_LIBRARIES) -o $@

# Only this module needs MPI, and the program loads it only under a launcher.
ifeq ($(MPI),1)
$(BUILD)/phasor: | $(BUILD)/phasor-mpi.so
$(BUILD)/emulated/phasor: | $(BUILD)/emulated/phasor-mpi.so
endif
%/phasor-mpi.so: src/base/mpi/module.c $(addprefix src/base/,ranks.h error.h common.h)
	@mkdir -p $(@D)
	$(MPICC) -std=c11 -Isrc -D_GNU_SOURCE -Wall -Wextra $(if $(CI),-Werror) $(CFLAGS) -shared -fPIC $< -o $@

# Preloaded into the program, to make its calls fail.
$(BUILD)/test_faults: | $(BUILD)/faults.so
$(BUILD)/faults.so: tests/faults/inject.c tests/faults/plan.h
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -Wall -Wextra $(if $(CI),-Werror) -O1 -shared -fPIC $< -ldl -o $@

$(BUILD)/test_%: $(PROGRAM) $(BUILD)/tests/test_%.c.o $(TEST_SUPPORT)
	$(CXX) $(filter %.o,$^) $(LINK) $(DEVICE_LIBRARIES) -lcmocka -o $@

$(TARGETS:%=$(BUILD)/targets/%.o): $(BUILD)/targets/%.o: src/kernels/cpu/target.c
	@mkdir -p $(@D)
	$(CC) -std=c11 $(COMPILE) $(CFLAGS:-g=-g1) $(call target_flags,$*) -c $< -o $@

$(BUILD)/%.c.o: %.c
	@mkdir -p $(@D)
	$(CC) -std=c11 $(COMPILE) $(CFLAGS) -c $< -o $@

$(BUILD)/%.cc.o: %.cc
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(COMPILE) $(CXXFLAGS) -c $< -o $@

demo:
	@scripts/install-packages.sh build
	@$(MAKE) -s $(BUILD)/phasor
	@rm -rf $(BUILD)/demo
	$(BUILD)/phasor compare studies/demo.json --out $(BUILD)/demo

test:
	@scripts/install-packages.sh build test
	@$(MAKE) -s $(BUILD)/phasor $(BUILD)/emulated/phasor $(TESTS)
	@export PHASOR=$(BUILD)/phasor CUDA_VISIBLE_DEVICES=; failed=0; \
	    for program in $(TESTS); do $$program || failed=1; done; exit $$failed

C_FILES = $(shell find src tests -name '*.[ch]' -o -name '*.cc' -o -name '*.cu' -o -name '*.cuh')
TIDY = $(addprefix tidy/,$(filter %.c %.cc %.cu,$(C_FILES)))

lint:
	@scripts/install-packages.sh build test lint
	clang-format --dry-run -Werror $(C_FILES)
	shellcheck .ci/run scripts/*.sh
	scripts/lint-python.sh $(BUILD)/python
	@$(MAKE) -s $(TIDY)

tidy/src/base/mpi/module.c: INCLUDES += $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags mpi-c))
tidy/%:
	clang-tidy --quiet $* -- $(INCLUDES) $(if $(filter %.cu tests/emulator/%,$*),$(EMULATE) -Wno-deprecated, \
	    -std=$(if $(filter %.cc,$*),c++17,c11) $(call target_flags,$(firstword $(TARGETS))))

clean:
	rm -rf $(BUILD)

.PHONY: demo test lint clean
.SECONDARY:
-include $(shell find $(addprefix $(BUILD)/,src targets tests emulated) -name '*.d' 2>/dev/null)
