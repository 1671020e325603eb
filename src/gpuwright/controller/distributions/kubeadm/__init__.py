"""Clusters made by kubeadm, or by an installer that is built on it."""
