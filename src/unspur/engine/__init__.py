"""Runs networks over many images: loading, devices, and the exact and the fast backbones."""
