name: torchtitan
description: Llama 3.1 8B on PyTorch's torchtitan, in tokens a second.
expected_minutes: 15
scales: [mini, short]

machines:
  GCP: {machine_type: a3-highgpu-8g, boot_disk_size: 100}
  AWS: {machine_type: p5.48xlarge, zone: us-west-2, boot_disk_size: 100}
needs: {accelerator: gpu, shared_memory_gib: 120, own_memory_gib: 24, compiler: true}
requirements:
  cpu: ../../workloads/titan/requirements.txt
  gpu: ../../workloads/titan/requirements-cuda.txt

options:
  precision: {default: bfloat16, choices: [bfloat16, fp8], help: Of the layers' matrix products.}
  batch: {minimum: 1, help: "Sequences on each GPU. Default: two if they fit, else one."}
  steps: {default: 50, minimum: 15, help: The first five are not timed.}

files: ../../workloads/titan  # torchtitan's own llama3_8b, compiled, on random tokens.
launcher: torchrun
command: |
  export PYTORCH_ALLOC_CONF=expandable_segments:True
  python3 -m titan --training.steps="$steps" --metrics.log_freq=5 \
    ${batch:+--training.local_batch_size="$batch"}

labels:
  engine_version: 'torchtitan version: (\S+)'
  train_batch_size: 'global batch size (\d+)'
  parameters: 'size: (\S+) total parameters'
  sequence_length: 'initialized with .* sequence length (\d+)'
metrics:
  loss: {pattern: 'step: +\d+ +loss: +(\S+)', better: none, result: last}
trains:
  model: llama31_8b
  precision: $precision
  batch_size: $train_batch_size
  tokens_per_second_per_device: {pattern: ' tps: (\S+)', thousands: ',', skip: 2}
