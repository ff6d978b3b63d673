# The targets and variables of NVIDIA's inference harness. Each refuses what the real one would.
SHELL := /bin/bash
BENCHMARKS = every-benchmark
export LOG_DIR ?= build/logs/default

download_model download_data preprocess_data:
	@python3 code/main.py --action=$@ --benchmarks=$(BENCHMARKS)

generate_engines run_harness:
	@python3 code/main.py $(RUN_ARGS) --action=$@
