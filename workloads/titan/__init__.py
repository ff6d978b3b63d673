"""What torchtitan needs to train Llama 3.1 8B with nothing downloaded."""
