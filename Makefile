BIN := .venv/bin
PIN := $(BIN)/uv pip compile --quiet --universal --python-version=3.11 --no-header --no-annotate

TRAINING := workloads/training/requirements
INFERENCE := workloads/inference/requirements
DLIO := workloads/dlio/requirements
PNETCDF := workloads/pnetcdf_mnist/requirements
# ONNX Runtime links against release 10.
TENSORRT := tensorrt-cu13-libs==10.16.1.11
DATA := workloads/data/requirements
SERVING := workloads/serving/requirements
TITAN := workloads/titan/requirements
MAXTEXT := workloads/maxtext/requirements
# The one that MaxText and its JAX name.
MAXTEXT_LIBTPU := libtpu==0.0.46
# Most tests wait on a server or a clock, so more of them run at once than there are cores.
PYTEST := $(BIN)/python -m pytest --numprocesses=3 --dist=worksteal
# Or each of the tests' many processes would compile what it imports.
unexport PYTHONDONTWRITEBYTECODE
# For perf-gpu: the Python that has JAX and PyTorch, its version, and two folders.
PYTHON := python3
PYTHON_VERSION := 3.12
WHEELS := build/perf-gpu-wheels
RESULTS := build/perf-gpu
LAB_PARTS := lab-image lab-dlio lab-pnetcdf lab-actionlint lab-kubernetes

.PHONY: $(LAB_PARTS) test test-all test-long campaign lab peers lint format perf perf-gpu perf-gpu-wheels docs pins environment

test: environment
	$(PYTEST) -m "not slow and not long"

test-all: environment
	$(PYTEST) -m "not long" --durations=20 --junit-xml=build/tests.xml

# One at a time, as most keep two cores busy. On slow cores 3D-UNet outlasts the usual limit.
test-long: environment
	$(BIN)/python -m pytest -m long --timeout=1800

# Faults at every step of a run on each cloud. `make test-all` takes a sample of these.
campaign: environment
	ACCELBENCH_CAMPAIGN=all $(PYTEST) tests/providers/*/test_campaign.py

lint: environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: environment
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# What the throw-away hosts of some tests are made from. Needs root, debootstrap, gcc and
# micromamba.
lab: $(LAB_PARTS)

$(LAB_PARTS): lab-%: environment
	$(BIN)/python -m tests.lab.$*

# These all use micromamba's own cache.
lab-actionlint: lab-dlio
lab-kubernetes: lab-actionlint

# Other frameworks, published weights and XLA's GPU compiler, which slow tests hold our code against.
peers: environment
	$(BIN)/python -m tests.lab.peers
	$(BIN)/python -m tests.lab.inference
	$(BIN)/python -m tests.lab.cuda_compiler
	$(BIN)/python -m tests.lab.llama_cpp
	$(BIN)/python -m tests.lab.aiperf

perf: environment
	$(BIN)/python -m tests.lab.guidellm
	$(BIN)/python -m tests.perf

# It does without .venv, which a machine with no network cannot build.
perf-gpu:
	@"$(PYTHON)" -m tests.perf.gpu "$(RESULTS)" "$(WHEELS)" $(MODELS)

perf-gpu-wheels: environment
	mkdir -p "$(WHEELS)"
	$(BIN)/uv pip compile --quiet --system-certs --no-deps --python-version=$(PYTHON_VERSION) \
	  tests/perf/gpu/requirements.in --constraints requirements.txt -o "$(WHEELS)/requirements.txt"
	$(BIN)/python -m pip download --quiet --no-deps --only-binary=:all: \
	  --python-version=$(PYTHON_VERSION) --dest="$(WHEELS)" -r "$(WHEELS)/requirements.txt"

docs: environment
	{ printf '# Flags\n\n`make docs` writes this page from the declarations in the code.\n\n'; \
	  ./pkb.py --helpmatchmd=.; } > docs/flags.md
	$(BIN)/python -m accelbench.metrics > docs/metrics.md

# Keeps the versions that are pinned. To move them on: make pins UPGRADE=--upgrade
pins: environment
	$(PIN) $(UPGRADE) $(TRAINING).in --excludes $(TRAINING).exclude -o $(TRAINING).txt
	for device in cuda volta tpu; do $(PIN) $(UPGRADE) $(TRAINING)-$$device.in --constraints $(TRAINING).txt \
	  --excludes $(TRAINING).exclude -o $(TRAINING)-$$device.txt || exit; done
	grep -vx pandas $(TRAINING).exclude | $(PIN) $(UPGRADE) --all-extras pyproject.toml \
	  --constraints $(TRAINING).txt --excludes - -o requirements.txt
	$(PIN) $(UPGRADE) workloads/telemetry/requirements.in --constraints requirements.txt \
	  -o workloads/telemetry/requirements.txt
	for pins in $(DLIO) workloads/dlio/dali/requirements; do \
	  $(PIN) $(UPGRADE) $$pins.in --excludes $(DLIO).exclude --overrides $(DLIO).override \
	    -o $$pins.txt || exit; done
	$(PIN) $(UPGRADE) $(PNETCDF).in --excludes $(PNETCDF).exclude --constraints $(TRAINING).txt \
	  -o $(PNETCDF).txt
	cp $(PNETCDF).txt $(PNETCDF)-cuda.txt
	$(PIN) $(UPGRADE) $(INFERENCE).in --constraints requirements.txt -o $(INFERENCE).txt
	$(PIN) $(UPGRADE) $(INFERENCE)-cuda.in --constraints $(INFERENCE).txt -o $(INFERENCE)-cuda.txt
	{ cat $(INFERENCE)-cuda.txt; echo '$(TENSORRT)'; } > $(INFERENCE)-tensorrt.txt
	for part in "" -prepare; do $(PIN) $(UPGRADE) $(DATA)$$part.in --constraints requirements.txt \
	  -o $(DATA)$$part.txt || exit; done
	for pins in $(SERVING) workloads/weights/requirements; do \
	  $(PIN) $(UPGRADE) $$pins.in --constraints requirements.txt -o $$pins.txt || exit; done
	$(PIN) $(UPGRADE) $(SERVING)-accuracy.in --constraints $(SERVING).txt -o $(SERVING)-accuracy.txt
	for device in "" -cuda; do $(PIN) $(UPGRADE) $(TITAN)$$device.in --excludes $(TITAN).exclude \
	  -o $(TITAN)$$device.txt || exit; done
	$(subst 3.11,3.12,$(PIN)) $(UPGRADE) --resolution=lowest $(MAXTEXT).in \
	  --excludes $(MAXTEXT).exclude -o $(MAXTEXT).txt
	{ cat $(MAXTEXT).txt; echo '$(MAXTEXT_LIBTPU)'; } > $(MAXTEXT)-tpu.txt
	$(BIN)/python -m tests.write_checksums

environment:
	@./pkb.py --version > /dev/null
