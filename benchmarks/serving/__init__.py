"""What `llm_serving` is made of: a server with its model, the load on it, and the samples."""
