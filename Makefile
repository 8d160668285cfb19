# Every target sets up what it needs: a virtual environment in .venv, and Bazel.

PYTHON ?= python3
TENSORFLOW ?= 2.22
BIN := .venv/bin
ENVIRONMENT := .venv/installed-$(TENSORFLOW)
BAZEL := bazel/tool.sh bazel
BUILT := _kernels.so _tensorflow_version.txt
# One GPU architecture compiles three times as fast, and its PTX runs on every later one.
ARCHS := 75
OLDEST_KERAS := 3.12.0
OLDEST_SERVER := 2.16
# What is committed picks the op tests that run again in the portable forms.
SAMPLE ?= $(shell git rev-parse --short 'HEAD^{tree}' 2>/dev/null)
TEST_FLAGS := --test_output=all --test_summary=short --test_env=TSO_SAMPLE=$(SAMPLE)

sources = $(shell git ls-files --cached --others --exclude-standard $(1))
CXX_FILES = $(call sources,'*.cc' '*.h' '*.cu' '*.cuh')
BAZEL_FILES = $(call sources,WORKSPACE '*BUILD' '*.bzl')
# Highway does lie under external/, and loading the native rules by name would need downloads.
BUILDIFIER_WARNINGS := -external-path,-native-cc-binary,-native-cc-library,-native-cc-test,-native-py

# Tests run elsewhere, so they need the folder's full path.
override TSO_SHARED := $(abspath $(TSO_SHARED))
export TSO_SHARED

.PHONY: build demo bench bench-collection bench-fast-paths bench-graph bench-live bench-serving bench-sharded bench-table serial-share test test-all test-sanitized lint format interface docs
.PHONY: test-arm test-claims test-machine-code test-oldest-keras test-oldest-server test-pytorch
.PHONY: sdist wheel release-wheel audit-wheel test-wheel configure clean

build: configure
	$(BAZEL) build //tf_sparse_ops:all
	install -m 644 $(addprefix bazel-bin/tf_sparse_ops/,$(BUILT)) tf_sparse_ops/

demo: export TF_CPP_MIN_LOG_LEVEL ?= 3
demo: build
	$(BIN)/python -m python.examples.click_prediction $(if $(DATA),"$(DATA)/criteo_10k.tsv")
	$(BIN)/python -m python.examples.node_classification $(if $(DATA),"$(DATA)/cora.npz")

# ARGS takes the flags of python/benchmarks/run.py, such as --only=ftrl.
bench: build build/peers/installed
	$(BAZEL) build //cc/benchmarks:machine
	$(BIN)/python -m python.benchmarks.run --machine=bazel-bin/cc/benchmarks/machine \
	  $(if $(DATA),--tolokers="$(DATA)/tolokers.npz") $(ARGS)
	$(if $(ARGS),,$(MAKE) bench-live bench-sharded)

bench-collection: build
	$(BIN)/python -m python.benchmarks.collection $(ARGS)

bench-fast-paths: build
	$(BIN)/python -m python.benchmarks.fast_paths $(ARGS)

bench-graph: build
	$(BIN)/python -m python.benchmarks.large_graph $(ARGS)

bench-live: build
	$(BIN)/python -m python.benchmarks.live_tables $(ARGS)

bench-sharded: build build/peers/installed
	$(BIN)/python -m python.benchmarks.sharded $(ARGS)

bench-serving: build
	$(BIN)/python -m python.benchmarks.serving $(ARGS)

bench-table: build
	$(BIN)/python -m python.benchmarks.large_table $(ARGS)

serial-share: configure
	$(BAZEL) run //cc/benchmarks:serial_share

# ONLY takes pytest's arguments, such as tests/optim/test_ftrl.py.
test: build
	@echo SAMPLE=$(SAMPLE)
	$(if $(ONLY),$(BIN)/pytest $(ONLY),$(BAZEL) test $(TEST_FLAGS) //...)

# A quick part of each kind of test that is otherwise left to test-all.
test-claims: build
	$(BAZEL) test $(TEST_FLAGS) --config=all //tests:claims
	$(BAZEL) test $(TEST_FLAGS) --config=asan //tests/cc:cpu

# TensorFlow 2.21 accepts none older. ONLY narrows it, as for `test`.
test-oldest-keras: build
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/oldest_keras keras==$(OLDEST_KERAS)
	PYTHONPATH=build/oldest_keras $(BIN)/pytest -m "not slow" $(or $(ONLY),tests)

# Servers lag behind, so an export for stock TensorFlow must work in this release too.
test-oldest-server: build build/oldest_server/installed
	TSO_SERVER_PYTHON=$(CURDIR)/build/oldest_server/bin/python $(BIN)/pytest tests/models/test_deltas.py -k oldest

build/oldest_server/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile 'tensorflow==$(OLDEST_SERVER).*'
	touch $@

test-pytorch: build build/peers/installed
	TSO_PEER_PYTHON=$(CURDIR)/build/peers/bin/python $(BIN)/pytest tests/package/test_docs.py -k pytorch

test-all: ARCHS := 75,80,90
test-all: build test-oldest-keras test-oldest-server test-pytorch test-sanitized test-arm test-machine-code
	$(BAZEL) test $(TEST_FLAGS) --config=all //...

# Python is not sanitized, so it needs the sanitizer loaded first, and the C++ library that it wraps.
PRELOAD = $(shell $(CXX) -print-file-name=libasan.so):$(shell $(CXX) -print-file-name=libstdc++.so)
test-sanitized: configure
	$(BAZEL) test $(TEST_FLAGS) --config=asan //tests/cuda:emulated //tests/cc:cpu
	$(BAZEL) test $(TEST_FLAGS) --config=asan --test_env=LD_PRELOAD=$(PRELOAD) //tests:fuzz_million
	$(BAZEL) test $(TEST_FLAGS) --config=tsan //tests/cc:cpu

test-arm: configure
	tests/arm/run.sh $(BIN)/python $(TEST_FLAGS)

test-machine-code: configure
	@nvcc=$$(sed -n 's/.*TSO_NVCC=\(.*\)"/\1/p' .configured.bazelrc); \
	if [ -z "$$nvcc" ]; then echo "This build has no CUDA, so there is no machine code to read."; else \
	  $(BIN)/pip install --quiet nvidia-cuda-nvdisasm && $(BIN)/python tests/cuda/machine_code.py "$$nvcc"; fi

lint: $(ENVIRONMENT)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@bazel/tool.sh buildifier -mode=check -lint=warn -warnings=$(BUILDIFIER_WARNINGS) $(BAZEL_FILES)

format: $(ENVIRONMENT)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CXX_FILES)
	@bazel/tool.sh buildifier $(BAZEL_FILES)

interface: build
	$(BIN)/python -m python.interface.update

docs: $(ENVIRONMENT)
	$(BIN)/mkdocs build --strict

# The check of dependencies would refuse any TensorFlow but the one that pip builds with.
sdist wheel: $(ENVIRONMENT)
	$(BIN)/python -m build --$@ --no-isolation --skip-dependency-check

# Needs nvcc 12.8 or 12.9: see docs/gpu.md.
release-wheel:
	TSO_CUDA=1 TSO_CUDA_ARCHS=70,75,80,86,89,90,100,120 $(MAKE) wheel

# Tags the wheel with the oldest glibc that it runs on. TensorFlow brings its own library.
audit-wheel: $(ENVIRONMENT)
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --exclude 'libtensorflow_framework.so.*' \
	  --wheel-dir dist/manylinux dist/*.whl

# Installs the wheel into a clean environment, and uses it from outside the checkout.
test-wheel:
	rm -f dist/*.whl
	$(MAKE) wheel
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
	$(PYTHON) -m venv "$$folder" && "$$folder/bin/pip" install --quiet --no-compile dist/*.whl && \
	cd "$$folder" && bin/python -I "$(CURDIR)/tests/package/check_installed.py"

configure: $(ENVIRONMENT)
	PYTHON="$(CURDIR)/$(BIN)/python" TSO_USUAL_ARCHS=$(ARCHS) ./configure.sh

$(ENVIRONMENT): pyproject.toml
	rm -f .venv/installed-*
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --no-compile --group dev 'tensorflow==$(TENSORFLOW).*'
	pwd > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/tf_sparse_ops.pth"
	touch $@

# Some peers have no wheels for some platforms, and the benchmark does without them there.
build/peers/installed: | $(ENVIRONMENT)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet numpy packaging 'torch==2.13.*' torch_geometric
	-$(@D)/bin/pip install --quiet 'fbgemm-gpu-cpu==1.8.*' 'dgl==1.1.3' faiss-cpu
	-$(@D)/bin/pip install --quiet --no-deps 'torchrec==1.8.*'
	-$(@D)/bin/pip install --quiet iopath pyre-extensions tensordict 'torchmetrics==1.0.3' tqdm
	-$(@D)/bin/pip install --quiet 'paddlepaddle==3.3.*'
	-$(@D)/bin/pip install --quiet 'mindspore==2.10.*'
	-micromamba create --quiet --yes --prefix $(CURDIR)/build/pyg_lib --channel conda-forge \
	  python=3.11 pyg-lib pytorch_geometric 'pytorch=*=cpu*'
	touch $@

clean:
	$(BAZEL) clean
	rm -rf dist $(addprefix tf_sparse_ops/,$(BUILT))
