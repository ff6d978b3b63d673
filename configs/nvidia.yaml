# NVIDIA's submissions to MLPerf Training, for --mlperf_implementation=nvidia.
# docs/vendors.md explains the keys. A row merges its round, its model and a launcher.
# Each runs the image that --container_image names.

launcher: &launcher
  command: [./run_with_docker.sh]
  starts_container: true
  terminal: true
  clear_caches: true
  logs: "*_1.log"
  hosts: 1
  devices: 8
  expect: {DGXNNODES: "{hosts}", DGXNGPU: "{devices}"}
  published: true

slurm: &slurm
  batch_script: run.sub
  logs: "*_1.log"
  devices: 4
  expect: {DGXNNODES: "{hosts}", DGXNGPU: "{devices}"}
  without_root: {CLEAR_CACHES: 0, VBOOST_VALUE: 0}
  published: true

# One run for each launch, which accelbench itself holds to the rules.
variables: &variables
  CONT: "{image}"
  DATADIR: "{data}"
  LOGDIR: "{logs}"
  NEXP: 1
  CHECK_COMPLIANCE: 0
  # The configs have a DGX's numbers here, from which the launchers bind each rank to CPUs.
  DGXNSOCKET: "{sockets}"
  DGXSOCKETCORES: "{cores_per_socket}"
  DGXHT: "{threads_per_core}"

# Without CLEAR_CACHES the launchers clear the caches themselves, which fails in some images, such
# as unet3d's of v3.0 and v3.1. `clear_caches` does it in their place.
launcher_variables: &launcher_variables
  <<: *variables
  CLEAR_CACHES: 0

rounds:
  - &v1_0
    round: v1.0
    repository: https://github.com/mlcommons/training_results_v1.0.git
    commit: 50619b5df63f1d646715a82c1fb8c35f271e25fa
    made_for: A100
  - &v1_1
    round: v1.1
    repository: https://github.com/mlcommons/training_results_v1.1.git
    commit: ebe92f81f7a69255a3b0a907595d8be623d75ec6
    made_for: A100
  - &v2_0
    round: v2.0
    repository: https://github.com/mlcommons/training_results_v2.0.git
    commit: 8437fbb78349aa3c3054aeccb1d47d2a315a80e7
    made_for: A100
  - &v2_1
    round: v2.1
    repository: https://github.com/mlcommons/training_results_v2.1.git
    commit: 158189d4cbfbee366c10da1f0f086c85d8f15b5f
    made_for: A100
  - &v3_0
    round: v3.0
    repository: https://github.com/mlcommons/training_results_v3.0.git
    commit: 63e326c400f5d8bb8c6070a9ab08332d4931152e
    made_for: [H100, H200]
  - &v3_1
    round: v3.1
    repository: https://github.com/mlcommons/training_results_v3.1.git
    commit: d06288b2bd675a9d88e0e6181f5bb5626b71ec19
    made_for: [H100, H200]
  - &v5_0
    round: v5.0
    repository: https://github.com/mlcommons/training_results_v5.0.git
    commit: 0fdc28f013256aea84fa36fdaf1e0fa46094b18c
  - &v5_1
    round: v5.1
    repository: https://github.com/mlcommons/training_results_v5.1.git
    commit: 441d65f4445cd59687466533fd9f55399136e7a4
    made_for: [GB200, GB300]
  - &v6_1
    round: v6.1
    repository: https://github.com/mlcommons/training_results_v6.1.git
    commit: d5458b9f8c3c4a767e6f2c894b008cb95200e6f7
    made_for: [Rubin, VR]

# `minutes` is a generous guess, from which a rented machine's deadline follows.
models:
  - &resnet
    benchmark: resnet
    minutes: 45
    data_files: [train.rec, train.idx, val.rec, val.idx]
    environment: {<<: *launcher_variables, SEED: "{seed}"}
  - &unet3d
    benchmark: unet3d
    minutes: 60
    dataset: kits19
    data_files: ["*_x.npy", "*_y.npy"]
    environment: *launcher_variables
  - &maskrcnn
    benchmark: maskrcnn
    minutes: 100
    data_files:
      - coco2017/annotations/instances_train2017.json
      - coco2017/models/R-50.pkl
      - pkl_coco/instances_train2017.json.pickled
    environment: {<<: *launcher_variables, PKLDIR: "{data}/pkl_coco", PKLPATH: "{data}/pkl_coco"}
  - &ssd
    benchmark: ssd
    minutes: 180
    data_files: [train/labels/openimages-mlperf.json, validation/labels/openimages-mlperf.json]
    environment:
      <<: *launcher_variables
      BACKBONE_DIR: "{logs}/torch"
      # The v2 launchers mount this variable and never set it. The later ones set their own.
      _cont_mounts: "--volume={data}:/datasets/open-images-v6"
  - &bert
    benchmark: bert
    minutes: 75
    packages: [gettext-base]
    data_files: ["train/*", "eval/*", phase1/model.ckpt-28252.pt]
    environment:
      <<: *launcher_variables
      DATADIR: "{data}/train"
      DATADIR_PHASE2: "{data}/train"
      EVALDIR: "{data}/eval"
      CHECKPOINTDIR_PHASE1: "{data}/phase1"
      CHECKPOINTDIR: "{logs}"
      UNITTESTDIR: "{logs}"
      LOG_DIR: "{logs}"
      NV_GPU: "{gpus}"
      SEED: "{seed}"
  - &dlrm
    benchmark: dlrm
    minutes: 15
    data_files: [train_data.bin, test_data.bin]
    environment: *launcher_variables
  - &dlrm_dcnv2
    benchmark: dlrm_dcnv2
    minutes: 20
    data_files: [train_data.bin, val_data.bin]
    environment: *launcher_variables
  - &minigo
    benchmark: minigo
    minutes: 360
    data_files: ["mlperf07/*", target/target.minigo.tf]
    environment: {<<: *launcher_variables, SEED: "{seed}"}
  - &llama2_70b_lora
    benchmark: llama2_70b_lora
    minutes: 45
    data_files: [gov_report/train.npy, gov_report/validation.npy, "model/weights/*"]
    environment:
      <<: *variables
      DATADIR: "{data}/gov_report"
      MODEL: "{data}/model"
      SEED: "{seed}"
  - &llama31_8b
    benchmark: llama31_8b
    minutes: 150
    data_files: &c4
      - 8b/c4-train.en_6_text_document.bin
      - 8b/c4-validation-91205-samples.en_text_document.bin
      - 8b/tokenizer/tokenizer.json
    environment: {<<: *variables, SEED: "{seed}"}
  - &gpt_oss_20b
    benchmark: gpt_oss_20b
    minutes: 50
    data_files: *c4
    environment: {<<: *variables, SEED: "{seed}"}
  - &llama31_405b
    benchmark: llama31_405b
    minutes: 180
    data_files:
      - 405b/c4-train.en_6_text_document.bin
      - 405b/c4-train.en_7_text_document.bin
      - 405b/c4-validation-91205-samples.en_text_document.bin
      - 405b/tokenizer/tokenizer.json
      - "checkpoints/405b/weights/*"
    environment:
      <<: *variables
      LOAD_CHECKPOINTS_PATH: "{data}/checkpoints"
      LOAD_CHECKPOINT: /load_checkpoints/405b
      SEED: "{seed}"
  - &deepseekv3_671b
    benchmark: deepseekv3_671b
    minutes: 80
    # Without the checkpoint it would start from random weights.
    data_files:
      - 8b/c4-train.en_6_text_document.bin
      - 8b/c4-validation-91205-samples.en_text_document.bin
      - 8b/tokenizer/tokenizer.json
      - checkpoints/latest_train_state.pt
      - "checkpoints/iter_0000000/*"
    environment:
      <<: *variables
      LOAD_CHECKPOINTS_DIR: "{data}/checkpoints"
      LOAD_CHECKPOINT: /checkpoints
      SEED: "{seed}"

submissions:
  - <<: [*v1_0, *resnet, *launcher]
    folder: NVIDIA/benchmarks/resnet/implementations/mxnet
    config: config_DGXA100.sh
  - <<: [*v1_0, *unet3d, *launcher]
    folder: NVIDIA/benchmarks/unet3d/implementations/mxnet
    config: config_DGXA100_conv-dali_1x8x7.sh
  - <<: [*v1_0, *maskrcnn, *launcher]
    folder: NVIDIA/benchmarks/maskrcnn/implementations/pytorch
    config: config_DGXA100.sh
    data_files: [coco2017/annotations/instances_train2017.json, coco2017/models/R-50.pkl]
  - <<: [*v1_0, *bert, *launcher]
    folder: NVIDIA/benchmarks/bert/implementations/pytorch
    config: config_DGXA100_1x8x56x1.sh
  - <<: [*v1_0, *dlrm, *launcher]
    folder: NVIDIA/benchmarks/dlrm/implementations/hugectr
    config: config_DGXA100.sh
  - <<: [*v1_0, *minigo, *launcher]
    folder: NVIDIA/benchmarks/minigo/implementations/tensorflow
    config: config_DGXA100.sh

  - <<: [*v1_1, *resnet, *launcher]
    folder: NVIDIA/benchmarks/resnet/implementations/mxnet
    config: config_DGXA100.sh
  - <<: [*v1_1, *unet3d, *launcher]
    folder: NVIDIA/benchmarks/unet3d/implementations/mxnet
    config: config_DGXA100_1x8x7.sh
  - <<: [*v1_1, *maskrcnn, *launcher]
    folder: NVIDIA/benchmarks/maskrcnn/implementations/pytorch
    config: config_DGXA100.sh
  - <<: [*v1_1, *bert, *launcher]
    folder: NVIDIA/benchmarks/bert/implementations/pytorch
    config: config_DGXA100_1x8x56x1.sh
  - <<: [*v1_1, *dlrm, *launcher]
    folder: NVIDIA/benchmarks/dlrm/implementations/hugectr
    config: config_DGXA100.sh
  - <<: [*v1_1, *minigo, *launcher]
    folder: NVIDIA/benchmarks/minigo/implementations/tensorflow
    config: config_DGXA100.sh

  - <<: [*v2_0, *resnet, *launcher]
    folder: NVIDIA/benchmarks/resnet/implementations/mxnet
    config: config_DGXA100.sh
  - <<: [*v2_0, *unet3d, *launcher]
    folder: NVIDIA/benchmarks/unet3d/implementations/mxnet
    config: config_DGXA100_1x8x7.sh
  - <<: [*v2_0, *maskrcnn, *launcher]
    folder: NVIDIA/benchmarks/maskrcnn/implementations/pytorch
    config: config_DGXA100.sh
  - <<: [*v2_0, *bert, *launcher]
    folder: NVIDIA/benchmarks/bert/implementations/pytorch
    config: config_DGXA100_1x8x56x1.sh
  - <<: [*v2_0, *ssd, *launcher]
    folder: NVIDIA/benchmarks/ssd/implementations/pytorch
    config: config_DGXA100_001x08x032.sh
  - <<: [*v2_0, *dlrm, *launcher]
    folder: NVIDIA/benchmarks/dlrm/implementations/hugectr
    config: config_DGXA100.sh
  - <<: [*v2_0, *minigo, *launcher]
    folder: NVIDIA/benchmarks/minigo/implementations/tensorflow
    config: config_DGXA100.sh

  - <<: [*v2_1, *resnet, *launcher]
    folder: NVIDIA/benchmarks/resnet/implementations/mxnet-22.04
    config: config_DGXA100.sh
  - <<: [*v2_1, *unet3d, *launcher]
    folder: NVIDIA/benchmarks/unet3d/implementations/mxnet-22.04
    config: config_DGXA100_1x8x7.sh
  - <<: [*v2_1, *maskrcnn, *launcher]
    folder: NVIDIA/benchmarks/maskrcnn/implementations/pytorch-22.04
    config: config_DGXA100.sh
  - <<: [*v2_1, *bert, *launcher]
    folder: NVIDIA/benchmarks/bert/implementations/pytorch-22.04
    config: config_DGXA100_1x8x56x1.sh
  - <<: [*v2_1, *ssd, *launcher]
    folder: NVIDIA/benchmarks/ssd/implementations/pytorch-22.04
    config: config_DGXA100_001x08x032.sh
  - <<: [*v2_1, *dlrm, *launcher]
    folder: NVIDIA/benchmarks/dlrm/implementations/hugectr-22.04
    config: config_DGXA100.sh
  - <<: [*v2_1, *minigo, *launcher]
    folder: NVIDIA/benchmarks/minigo/implementations/tensorflow-22.04
    config: config_DGXA100.sh

  - <<: [*v3_0, *resnet, *launcher]
    folder: NVIDIA/benchmarks/resnet/implementations/mxnet
    config: config_DGXH100.sh
  - <<: [*v3_0, *unet3d, *launcher]
    folder: NVIDIA/benchmarks/unet3d/implementations/mxnet
    config: config_DGXH100_1x8x7.sh
  - <<: [*v3_0, *maskrcnn, *launcher]
    folder: NVIDIA/benchmarks/maskrcnn/implementations/pytorch
    config: config_DGXH100.sh
  - <<: [*v3_0, *bert, *launcher]
    folder: NVIDIA/benchmarks/bert/implementations/pytorch
    config: config_DGXH100_1x8x48x1_pack.sh
  - <<: [*v3_0, *ssd, *launcher]
    folder: NVIDIA/benchmarks/ssd/implementations/pytorch
    config: config_DGXH100_001x08x032.sh
  - <<: [*v3_0, *dlrm_dcnv2, *launcher]
    folder: NVIDIA/benchmarks/dlrm_dcnv2/implementations/hugectr
    config: config_DGXH100_1x8x6912.sh

  - <<: [*v3_1, *resnet, *launcher]
    folder: NVIDIA/benchmarks/resnet/implementations/mxnet
    config: config_DGXH100.sh
  - <<: [*v3_1, *unet3d, *launcher]
    folder: NVIDIA/benchmarks/unet3d/implementations/mxnet
    config: config_DGXH100_1x8x7.sh
  - <<: [*v3_1, *maskrcnn, *launcher]
    folder: NVIDIA/benchmarks/maskrcnn/implementations/pytorch
    config: config_DGXH100.sh
  - <<: [*v3_1, *bert, *launcher]
    folder: NVIDIA/benchmarks/bert/implementations/pytorch
    config: config_DGXH100_1x8x48x1_pack.sh
  - <<: [*v3_1, *ssd, *launcher]
    folder: NVIDIA/benchmarks/ssd/implementations/pytorch
    config: config_DGXH100_001x08x032.sh
  - <<: [*v3_1, *dlrm_dcnv2, *launcher]
    folder: NVIDIA/benchmarks/dlrm_dcnv2/implementations/hugectr
    config: config_DGXH100_1x8x6912.sh

  - <<: [*v5_0, *llama2_70b_lora, *slurm]
    folder: NVIDIA/benchmarks/llama2_70b_lora/implementations/nyx_n1_ngc25.04_nemo
    config: config_DGXB200_1x8x1xtp1pp1cp1.sh
    made_for: B200
    hosts: 1
    devices: 8

  - <<: [*v5_1, *llama2_70b_lora, *slurm]
    folder: NVIDIA/benchmarks/llama2_70b_lora/implementations/nemo
    config: config_GB200_2x4x2xtp1pp1cp2_fp4.sh
    hosts: 2
  - <<: [*v5_1, *llama31_8b, *slurm]
    folder: NVIDIA/benchmarks/llama31_8b/implementations/nemo
    config: config_GB200_2x4x2xtp1pp1cp1_8b_fp4.sh
    hosts: 2
  - <<: [*v5_1, *llama31_405b, *slurm]
    folder: NVIDIA/benchmarks/llama31_405b/implementations/tyche_ngpu512_ngc25.09_nemo
    config: config_GB200_128x4x144xtp4pp8cp2_cg_fp4.sh
    hosts: 128

  - <<: [*v6_1, *llama2_70b_lora, *slurm]
    folder: NVIDIA/benchmarks/llama2_70b_lora/implementations/hecate_ngpu8_ngc26.09_nemo
    config: config_VR_2x4x1xtp1pp1cp1_fp4.sh
    data_files: [gov_report/train.npy, gov_report/validation.npy, "model/iter_0000000/*"]
    hosts: 2
  - <<: [*v6_1, *llama31_8b, *slurm]
    folder: NVIDIA/benchmarks/llama31_8b/implementations/hecate_ngpu8_ngc26.09_nemo
    config: config_VR_2x4x2xtp1pp1cp1_8b.sh
    minutes: 70
    hosts: 2
  - <<: [*v6_1, *gpt_oss_20b, *slurm]
    folder: NVIDIA/benchmarks/gpt_oss_20b/implementations/theia-jhb_ngpu64_ngc26.09_nemo
    config: config_GB300_16x4x1xtp1pp1cp1ep1_mxfp8.sh
    made_for: GB300
    hosts: 16
  - <<: [*v6_1, *deepseekv3_671b, *slurm]
    folder: NVIDIA/benchmarks/deepseekv3_671b/implementations/theia-jhb_ngpu256_ngc26.09_nemo_cudnnv9.26.1
    config: config_GB300_64x4x240xtp1pp4ep32cp1_mxfp8_full_cg.sh
    made_for: GB300
    hosts: 64
