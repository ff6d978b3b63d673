"""Pods of a Kubernetes cluster that the user already has."""
