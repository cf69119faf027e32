"""Stored pickles of a layer's methods name this module."""

from torchpool._layers.bases import Layer as Layer
