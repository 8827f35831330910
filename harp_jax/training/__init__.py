"""Trains a model on a series of matrices."""
