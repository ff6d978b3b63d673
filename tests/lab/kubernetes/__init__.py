"""A real Kubernetes control plane, and a stand-in for the kubelet alone."""
