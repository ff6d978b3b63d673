"""Llama 3.1 8B: its shape, how it is laid out on devices, and what its runs report."""
