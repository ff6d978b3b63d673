# GPUs on Google Cloud, the most important first, since the budget is dealt out in this order:
#   ./pkb.py nightly --benchmark_config_file=nightly/gpu.yaml --project=PROJECT

flags:
  cloud: GCP
  max_cost_usd: 150
  deadline_minutes: 300
  retries: 1
  failover_zones: us-central1-a,us-central1-c

benchmarks:
  - mlperf: # ResNet-50's throughput on eight A100s. With imagenet_data_dir, its time to train.
  - mlperf: # Tokens a second on the same machine.
      flags: {mlperf_benchmark: llama31_8b, scale: short}
  - mlperf_inference:
      flag_matrix: scenarios
      flag_matrix_defs:
        scenarios:
          mlperf_inference_scenarios: [Offline, SingleStream]
  - gpu_pcie_bandwidth:
