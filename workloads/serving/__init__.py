"""A client that puts load on a server with OpenAI's interface, and judges what it measured."""
