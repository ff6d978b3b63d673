name: maxtext
description: Llama 3.1 8B on Google's MaxText, in tokens a second.
expected_minutes: 15
scales: [mini, short]

machines:
  GCP: {machine_type: ct6e-standard-8t, boot_disk_size: 100}
needs: {accelerator: tpu, one_slice: true, shared_memory_gib: 120, own_memory_gib: 12}
python: "3.12"
requirements:
  cpu: ../../workloads/maxtext/requirements.txt
  tpu: ../../workloads/maxtext/requirements-tpu.txt

options:
  precision: {default: bfloat16, choices: [bfloat16, fp8], help: Of the layers' matrix products.}
  batch: {minimum: 1, help: "Sequences on each device. Default: three on v6e, else one."}
  steps: {default: 30, minimum: 10, help: The first five are not timed.}

files: ../../workloads/maxtext/settings.sh  # Google's recipe for the chip, on random tokens.
command: |  # Telemetry finds the timed steps by their lines on standard output.
  exec 2>&1
  source ./settings.sh
  python3 -c 'import importlib.metadata as m; print("MaxText version:", m.version("maxtext"))'
  python3 -m maxtext.trainers.pre_train.train model_name=llama3.1-8b steps="$steps" "${settings[@]}"

labels:
  engine_version: 'MaxText version: (\S+)'
  train_batch_size: 'Config param global_batch_size_to_train_on: (\d+)'
  layers: 'Config param num_decoder_layers: (\d+)'
  sequence_length: 'Config param max_target_length: (\d+)'
  device_count: 'Num_devices: (\d+)'
metrics:
  loss: {pattern: 'completed step: .*?, loss: ([^,]+)', better: none, result: last}
trains:
  model: llama31_8b
  precision: $precision
  batch_size: $train_batch_size
  devices: $device_count
  tokens_per_second_per_device: {pattern: 'Tokens/s/device: ([^,]+)', skip: 5}
