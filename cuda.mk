# The CUDA back end: for a GPU with nvcc, and for the tests' emulator with the host's compiler.

NVCC ?= nvcc
CUDA ?= $(if $(SANITIZE),0,$(if $(shell command -v $(NVCC)),1,0))
# Machine code for each of these; later GPUs compile the first one's PTX.
CUDA_ARCHS ?= 80 90a
CUDA_HOME ?= $(realpath $(dir $(realpath $(shell command -v $(NVCC))))..)

CUDA_SOURCES := $(wildcard src/kernels/cuda/*.cu)
CUDA_WARNINGS := -Wno-missing-field-initializers -Wno-unknown-pragmas -Wno-deprecated-enum-enum-conversion

PROGRAM += $(call record,cuda,$(CUDA))
ifeq ($(CUDA),1)
PROGRAM += $(CUDA_SOURCES:%=$(BUILD)/%.o)
DEVICE_LIBRARIES := -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcudart_static -ldl -lrt
endif

# A kernel that spills registers gets a warning, which CI makes an error.
$(BUILD)/%.cu.o: %.cu $(call record,archs,$(CUDA_ARCHS))
	@mkdir -p $(@D)
	$(NVCC) -std=c++20 -O3 -lineinfo -Isrc -MMD -MP -Xfatbin -compress-all -Xptxas --warn-on-spills \
	    $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	    -gencode arch=compute_$(firstword $(CUDA_ARCHS)),code=compute_$(firstword $(CUDA_ARCHS)) \
	    $(if $(CI),-Werror all-warnings -Xptxas --warning-as-error) $(NVCCFLAGS) -c $< -o $@

# $(BUILD)/emulated/PROGRAM is PROGRAM on the emulator. A misaligned access fails there, as on a GPU.
EMULATED := $(patsubst %,$(BUILD)/emulated/%.o,$(CUDA_SOURCES) $(wildcard tests/emulator/*.cc))
EMULATE := -x c++ -std=c++20 -Itests/emulator $(CUDA_WARNINGS)
ALIGNMENT := -fsanitize=alignment -fno-sanitize-recover=alignment
EMULATED_LINK = $(LINK) $(ALIGNMENT) -Wl,-T,tests/emulator/shared.ld

$(BUILD)/emulated/%.o: %
	@mkdir -p $(@D)
	$(CXX) $(EMULATE) $(COMPILE) $(CXXFLAGS) -g1 -fno-strict-aliasing -fdata-sections \
	    $(if $(filter %.cu,$<),-O1 $(ALIGNMENT)) -c $< -o $@

$(BUILD)/emulated/phasor: $(OBJECTS) $(CLI) $(EMULATED)
	$(CXX) $^ $(EMULATED_LINK) -o $@

$(BUILD)/emulated/test_%: $(OBJECTS) $(BUILD)/tests/test_%.c.o $(TEST_SUPPORT) $(EMULATED)
	$(CXX) $^ $(EMULATED_LINK) -lcmocka -o $@

# A folder for a machine that has a GPU but not our libraries. Its programs look for those in ./lib.
BUNDLE := $(BUILD)/gpu-bundle
BUNDLED := $(addprefix $(BUNDLE)/,phasor test_kernels test_cuda)
BUNDLE_LINK = $(filter %.o,$^) $(LINK) -s -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib' -o $@

$(BUNDLE)/phasor: $(PROGRAM) $(CLI)
	@mkdir -p $(@D)
	$(CXX) $(BUNDLE_LINK) $(DEVICE_LIBRARIES)

$(BUNDLE)/test_kernels: $(PROGRAM)
$(BUNDLE)/test_%: $(OBJECTS) $(BUILD)/tests/test_%.c.o $(TEST_SUPPORT)
	@mkdir -p $(@D)
	$(CXX) $(BUNDLE_LINK) $(DEVICE_LIBRARIES) -lcmocka

$(BUNDLE)/lib.tar.gz: $(call record,libraries,$(LIBRARIES)) | $(BUNDLED)
	scripts/gpu-bundle.sh $@ $(BUNDLED)

gpu-bundle:
	@scripts/install-packages.sh build test
	@$(MAKE) -s CUDA=1 $(BUNDLED) $(BUNDLE)/lib.tar.gz
	@du -sh $(BUNDLE)

gpu-check:
	@BUNDLE=$(BUNDLE) scripts/gpu-check.sh $(STAGES)

.PHONY: gpu-bundle gpu-check
