# make test            builds and runs the tests, side by side; SANITIZE=1 runs them under ASan, UBSan and LSan
# make run/test_cli    builds and runs one of them
# make coverage        runs them again in build/coverage, and fails unless they reach 90% of the lines
# make lint            checks format and runs the static analysers

TESTS := emulated/test_kernels $(patsubst tests/%.c,%,$(wildcard tests/test_*.c))
TEST_SUPPORT := $(patsubst %,$(BUILD)/%.o,$(filter-out tests/test_%,$(wildcard tests/*.c)))

$(BUILD)/test_%: $(OBJECTS) $(BUILD)/tests/test_%.c.o $(TEST_SUPPORT)
	$(CXX) $(filter %.o,$^) $(LINK) -lcmocka -o $@

# Preloaded into the program, to make its calls fail.
$(BUILD)/test_faults: | $(BUILD)/faults.so
$(BUILD)/faults.so: tests/faults/inject.c tests/faults/plan.h
	@mkdir -p $(@D)
	$(CC) -std=c11 -D_GNU_SOURCE -U_FORTIFY_SOURCE $(WARNINGS) -O1 -shared -fPIC $< -ldl -o $@

# $(BUILD)/emulated/PROGRAM is PROGRAM with the CUDA back end, on the emulator. A misaligned access fails there, as on a GPU.
EMULATED := $(patsubst %,$(BUILD)/emulated/%.o,$(CUDA_SOURCES) $(wildcard tests/emulator/*.cc))
EMULATE := -x c++ -std=c++20 -Itests/emulator -Wno-missing-field-initializers -Wno-unknown-pragmas -Wno-deprecated
ALIGNMENT := -fsanitize=alignment -fno-sanitize-recover=alignment
EMULATED_LINK = $(LINK) $(ALIGNMENT) -Wl,-T,tests/emulator/shared.ld

$(BUILD)/emulated/%.o: % $(BUILD)/compile.options
	@mkdir -p $(@D)
	$(CXX) $(COMPILE) $(EMULATE) $(CXXFLAGS) -g1 -fno-strict-aliasing -fdata-sections \
	    $(if $(filter %.cu,$<),-O1 $(ALIGNMENT)) -c $< -o $@

$(BUILD)/emulated/phasor: $(OBJECTS) $(CLI) $(EMULATED) | $(MPI_MODULE:%=$(BUILD)/emulated/%)
	$(CXX) $^ $(EMULATED_LINK) -o $@

$(BUILD)/emulated/test_%: $(OBJECTS) $(BUILD)/tests/test_%.c.o $(TEST_SUPPORT) $(EMULATED)
	$(CXX) $^ $(EMULATED_LINK) -lcmocka -o $@

# Tests share the cores, so their idle threads must sleep and not spin.
run/%: $(BUILD)/phasor $(BUILD)/emulated/phasor $(BUILD)/%
	@PHASOR=$(BUILD)/phasor CUDA_VISIBLE_DEVICES= OMP_WAIT_POLICY=passive $(BUILD)/$*

test:
	@scripts/install-packages.sh build test
	@$(MAKE) -s --keep-going --output-sync $(TESTS:%=run/%)
	@echo "All $(words $(TESTS)) test programs passed."

COVERED := $(BUILD)/coverage
coverage:
	@scripts/install-packages.sh coverage
	@[ ! -d $(COVERED) ] || find $(COVERED) -name '*.gcda' -delete
	@$(MAKE) test BUILD=$(COVERED) CUDA=0 CFLAGS='-O1 -g1 --coverage -fprofile-update=single' LDFLAGS=--coverage
	gcovr --filter src/ --exclude src/kernels/cuda/ --gcov-ignore-parse-errors --fail-under-line 90 $(COVERED)

C_FILES = $(shell find src tests -name '*.[ch]' -o -name '*.cc' -o -name '*.cu' -o -name '*.cuh')
TIDY = $(addprefix tidy/,$(filter %.c %.cc %.cu,$(C_FILES)))

lint:
	@scripts/install-packages.sh build test lint
	clang-format --dry-run -Werror $(C_FILES)
	shellcheck .ci/run scripts/*.sh packaging/*.bash
	scripts/lint-python.sh $(BUILD)/python
	@$(MAKE) -s --keep-going $(TIDY)

tidy/src/base/mpi/module.c: INCLUDES += $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags mpi-c))
tidy/%:
	clang-tidy --quiet $* -- $(INCLUDES) $(if $(filter %.cu tests/emulator/%,$*),$(EMULATE), \
	    -std=$(if $(filter %.cc,$*),c++17,c11) $(call target_flags,$(firstword $(TARGETS))))

.PHONY: test coverage lint
