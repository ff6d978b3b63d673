"""Other makers' training engines, each as a YAML benchmark."""
