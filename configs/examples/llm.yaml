# Llama 3.1 8B on eight H100s, eight B200s and eight TPU v6e chips, for a few steps each:
#   ./pkb.py --benchmark_config_file=examples/llm.yaml --project=my-project --run_uri=llm1
# Then `pkb compare llm1` gives tokens a second, utilisation, and what tokens and a whole run cost.

flags:
  mlperf_benchmark: llama31_8b
  scale: short
  # B200s are not sold on demand. All three are spot machines, so that their prices compare.
  gce_provisioning_model: SPOT
  retries: 1
  max_cost_usd: 250

benchmarks:
  - mlperf:
      flags: {machine_type: a3-highgpu-8g, zone: us-central1-a}
  - mlperf:
      flags: {machine_type: a4-highgpu-8g, zone: us-central1-b}
  - mlperf:
      flags: {tpu_type: v6e-8, zone: us-central1-b}
