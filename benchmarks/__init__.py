"""The shipped benchmarks, each an entry point. docs/benchmarks.md is the guide."""
