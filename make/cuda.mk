# The CUDA back end. test.mk builds it for the emulator, and gpu-check.mk for a machine that is not this one.

NVCC ?= $(shell command -v nvcc)
CUDA ?= $(if $(SANITIZE),0,$(if $(NVCC),1,0))
# Machine code for each of these; later GPUs compile the first one's PTX.
CUDA_ARCHS ?= 80 90a
CUDA_HOME ?= $(realpath $(dir $(realpath $(shell command -v $(NVCC))))..)
OPTIONS_nvcc := NVCC NVCCFLAGS CUDA_ARCHS CUDA_HOME

CUDA_SOURCES := $(wildcard src/kernels/cuda/*.cu)

ifeq ($(CUDA),1)
DEVICE_OBJECTS := $(CUDA_SOURCES:%=$(BUILD)/%.o)
DEVICE_LIBRARIES := -L$(CUDA_HOME)/lib64 -Wl,-rpath,$(CUDA_HOME)/lib64 -lcudart_static -ldl -lrt
endif

# A kernel that spills registers gets a warning, which CI makes an error.
$(BUILD)/%.cu.o: %.cu $(BUILD)/nvcc.options
	@mkdir -p $(@D)
	$(or $(NVCC),$(error CUDA=1 needs nvcc; put it on the PATH, or set NVCC)) \
	    -std=c++20 -O3 -lineinfo -Isrc -MMD -MP -Xfatbin -compress-all -Xptxas --warn-on-spills \
	    $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	    -gencode arch=compute_$(firstword $(CUDA_ARCHS)),code=compute_$(firstword $(CUDA_ARCHS)) \
	    $(if $(CI),-Werror all-warnings -Xptxas --warning-as-error) $(NVCCFLAGS) -c $< -o $@
