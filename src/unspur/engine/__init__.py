"""Runs networks over many images. Only this package knows devices and precision."""
