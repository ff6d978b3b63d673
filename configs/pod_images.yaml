# The image of a pod, where neither the flags nor the benchmark name one.

# Docker's official one. The pinned wheels bring CUDA and libtpu, and this brings the compiler
# that torch.compile and PnetCDF's bindings need.
default: python:3.12-bookworm

# On other machines these look for their programs first, and only then pull an image.
benchmarks:
  nccl:  # By --gpu_type.
    default: nvcr.io/nvidia/pytorch:25.06-py3@sha256:025d9b102b5436d4af8af58f12c6a46b7e5d16f19543b1d2cc4446bf2650b4f1
    v100: &before_turing nvcr.io/nvidia/pytorch:24.02-py3@sha256:69c54ea51853c57b1f5abae7878a64b238fb10c177855e1c6521d7ab87fad2eb
    p100: *before_turing
    p4: *before_turing
