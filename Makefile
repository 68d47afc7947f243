# make           builds build/phasor; with CUDA if there is an nvcc, and with MPI if there is an mpicc
# make demo      compares RoPE, YaRN and TAPE in a small study
# make test      builds and runs the tests; see make/test.mk for lint, coverage and the sanitizers
# make install   see make/install.mk, also for uninstall, dist and deb
# All but plain `make` first install any Debian or Ubuntu package that is missing. docs/install.md has the options.

BUILD ?= build$(if $(SANITIZE),/sanitize)

# Installing keeps the options of the last build, since sudo changes the PATH and the environment.
ifneq (,$(filter install%,$(MAKECMDGOALS)))
$(foreach record,$(wildcard $(BUILD)/*.options),$(eval $(file <$(record))))
endif

ifeq ($(origin CXX),default)
CXX := $(if $(findstring clang,$(CC)),$(subst clang,clang++,$(CC)),$(patsubst cc,c++,$(subst gcc,g++,$(CC))))
endif
CFLAGS ?= $(if $(SANITIZE),-O1 -g1,-O2 -g)
CXXFLAGS ?= $(CFLAGS)
PKG_CONFIG ?= pkg-config
MPICC ?= $(shell command -v mpicc)
MPI ?= $(if $(MPICC),1,0)
MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc)) --no-print-directory

LIBRARIES := jansson libutf8proc sentencepiece libpcre2-8 zlib libpng libjpeg libexif libcurl libcrypto libarchive
library_flags = $(shell $(PKG_CONFIG) --silence-errors $(1) $(LIBRARIES) 2>/dev/null)
INSTRUMENT := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all)
WARNINGS := -Wall -Wextra $(if $(CI),-Werror)
INCLUDES := -Isrc -D_GNU_SOURCE -fopenmp $(patsubst -I%,-isystem %,$(call library_flags,--cflags))
COMPILE = $(INCLUDES) $(WARNINGS) -MMD -MP $(INSTRUMENT) $(CPPFLAGS)
LINK := $(LDFLAGS) -fopenmp $(INSTRUMENT) $(call library_flags,--libs) -lm

# The CPU kernels are compiled once for each of these, and chosen at run time.
TARGETS := portable_fp32 portable_bf16
ifneq (,$(findstring x86_64,$(shell $(CC) -dumpmachine 2>/dev/null)))
TARGETS := avx512_bf16 avx512_fp32 avx2_bf16 avx2_fp32 $(TARGETS)
endif
FLAGS_avx2 := -mavx2 -mfma
FLAGS_avx512 := $(FLAGS_avx2) -mavx512f -mavx512bw -mavx512vl -mavx512dq -mbmi2
FLAGS_avx512_bf16 := -mavx512bf16 -mavx512vnni
target_flags = -DTARGET=$(1) -DOPERAND=$(if $(findstring bf16,$(1)),BF16,F32) -ffp-contract=fast -fno-math-errno \
    $(FLAGS_$(firstword $(subst _, ,$(1)))) $(FLAGS_$(1))

SOURCES := $(filter-out %/target.c src/base/mpi/%,$(wildcard src/*/*.c src/*/*/*.c src/*/*.cc src/*/*/*.cc))
OBJECTS := $(TARGETS:%=$(BUILD)/targets/%.o) $(patsubst %,$(BUILD)/%.o,$(filter-out src/cli/%,$(SOURCES)))
CLI := $(patsubst %,$(BUILD)/%.o,$(filter src/cli/%,$(SOURCES)))

include make/cuda.mk
.DEFAULT_GOAL := $(BUILD)/phasor

$(BUILD)/phasor: $(DEVICE_OBJECTS) $(OBJECTS) $(CLI) $(BUILD)/link.options
	$(CXX) $(filter %.o,$^) $(LINK) $(DEVICE_LIBRARIES) -o $@

# Only this module needs MPI, and the program loads it only under a launcher.
MPI_MODULE := $(if $(filter 1,$(MPI)),phasor-mpi.so)
$(BUILD)/phasor: | $(MPI_MODULE:%=$(BUILD)/%)
%/phasor-mpi.so: src/base/mpi/module.c $(addprefix src/base/,ranks.h error.h common.h) $(BUILD)/link.options
	@mkdir -p $(@D)
	$(MPICC) -std=c11 -Isrc -D_GNU_SOURCE $(WARNINGS) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -shared -fPIC $< -o $@

$(TARGETS:%=$(BUILD)/targets/%.o): $(BUILD)/targets/%.o: src/kernels/cpu/target.c $(BUILD)/compile.options
	@mkdir -p $(@D)
	$(CC) -std=c11 $(COMPILE) $(CFLAGS:-g=-g1) $(call target_flags,$*) -c $< -o $@

$(BUILD)/%.c.o: %.c $(BUILD)/compile.options
	@mkdir -p $(@D)
	$(CC) -std=c11 $(COMPILE) $(CFLAGS) -c $< -o $@

$(BUILD)/%.cc.o: %.cc $(BUILD)/compile.options
	@mkdir -p $(@D)
	$(CXX) -std=c++17 $(COMPILE) $(CXXFLAGS) -c $< -o $@

# NAME.options records the variables in OPTIONS_NAME and changes when they do, which rebuilds what depends on them.
OPTIONS_compile := CC CXX CPPFLAGS CFLAGS CXXFLAGS PKG_CONFIG
OPTIONS_link := LDFLAGS CUDA MPI MPICC
print_options = printf '%s\n' $(foreach name,$(OPTIONS_$*),'$(name) = $(subst ','\'',$(subst $$,$$$$,$($(name))))')
$(BUILD)/%.options: libraries
	@mkdir -p $(@D)
	@$(print_options) | cmp -s - $@ || $(print_options) >$@

libraries:
	@$(PKG_CONFIG) --print-errors --short-errors $(LIBRARIES) || \
	    { echo "A library is missing. Run scripts/install-packages.sh build, or see docs/install.md." >&2; exit 1; }

demo:
	@scripts/install-packages.sh build
	@$(MAKE) -s $(BUILD)/phasor
	@rm -rf $(BUILD)/demo
	$(BUILD)/phasor compare studies/demo.json --out $(BUILD)/demo $(DEMO_OPTIONS)

clean:
	rm -rf $(BUILD)

include make/test.mk make/fuzz.mk make/gpu-check.mk make/install.mk

.PHONY: libraries demo clean
.SECONDARY:
.DELETE_ON_ERROR:
-include $(shell find $(addprefix $(BUILD)/,src targets tests emulated) -name '*.d' 2>/dev/null)
