"""`make perf-gpu`: our training workloads beside compiled PyTorch, in a Python that has both."""
