"""The pins and settings with which MaxText trains Llama 3.1 8B."""
