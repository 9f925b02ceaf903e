"""Measure the ImageNet training pipeline on an image folder: `python -m ringload.bench`."""
