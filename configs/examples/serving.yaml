# What a million output tokens of Qwen3-8B cost within MLPerf's latency limits, on one chip each:
#   ./pkb.py --benchmark_config_file=examples/serving.yaml --project=my-project --run_uri=serve1
# Then `pkb compare serve1` ranks the set-ups, cheapest first, and `pkb report` draws their price
# against the speed for each user. The six runs take about an hour each, and cost about $26 in all.
# Add --dry_run to see the plan and the quota that it needs.

flags:
  llm_serving_model: Qwen/Qwen3-8B
  llm_serving_concurrency: [1, 4, 16, 64, 256]
  # A single H100 is not sold on demand. All are spot machines, so that their prices compare.
  gce_provisioning_model: SPOT
  retries: 1
  max_cost_usd: 200

benchmarks:
  # Three engines on an H100.
  - llm_serving:
      flags: {machine_type: a3-highgpu-1g, zone: us-central1-a}
      flag_matrix: engines
      flag_matrix_defs:
        engines:
          llm_serving_engine: [vllm, sglang, tensorrt-llm]
  # What FP8 saves there.
  - llm_serving:
      flags: {machine_type: a3-highgpu-1g, zone: us-central1-a, llm_serving_quantization: fp8}
  # vLLM on an A100 and on a TPU v6e chip, where no other engine runs.
  - llm_serving:
      flags: {machine_type: a2-highgpu-1g, zone: us-central1-a}
  - llm_serving:
      flags: {tpu_type: v6e-1, zone: us-central1-b}
