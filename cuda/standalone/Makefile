# The build behind run.py, from the repository's root. It takes OUT, and ARCH or EMULATE.

ifdef EMULATE
  COMPILE := $(CXX) -std=c++17 -O1 -fPIC -ffp-contract=off -Itests/cuda/shim -x c++
  LINK := $(CXX)
  RUNTIME := tests/cuda/shim/threads.cc
  RIG := tests/cuda/emulated_rig.cc
else
  NVCC ?= nvcc
  COMPILE := $(NVCC) --options-file cuda/nvcc.options -arch=$(ARCH) -lineinfo
  LINK := $(NVCC) -arch=$(ARCH)
  RIG := tests/cuda/gpu_rig.cc
endif

KERNELS := $(wildcard cuda/*.cu) $(RUNTIME)
TESTS := $(filter-out %/core_test.cc %/cpu_rig.cc,$(wildcard tests/cc/*.cc)) $(RIG)
objects = $(patsubst %,$(OUT)/%.o,$(1))

$(OUT)/check: $(call objects,$(KERNELS) $(TESTS))
	$(LINK) $^ -o $@

$(OUT)/bridge.so: $(call objects,$(KERNELS) cuda/standalone/torch_bridge.cu)
	$(LINK) -shared $^ -o $@

$(OUT)/%.o: % cuda/nvcc.options
	mkdir -p $(@D)
	$(COMPILE) -I. -MMD -MP -MF $@.d -c $< -o $@

-include $(shell find $(OUT) -name '*.d' 2>/dev/null)
