# Two generations of TPU on Google Cloud:
#   ./pkb.py nightly --benchmark_config_file=nightly/tpu.yaml --project=PROJECT

flags:
  cloud: GCP
  max_cost_usd: 100
  deadline_minutes: 300
  retries: 1

benchmarks:
  - mlperf:
      flag_matrix: models
      flag_matrix_defs:
        models:
          tpu_type: [v6e-8, v5litepod-4] # A project's quota for one host of v5e starts at 4.
          mlperf_benchmark: [resnet, unet3d]
  - mlperf: # It does not fit four v5e chips.
      flags: {mlperf_benchmark: llama31_8b, scale: short, tpu_type: v6e-8}
  - tensor2tensor:
      flags: {tpu_type: v6e-8}
