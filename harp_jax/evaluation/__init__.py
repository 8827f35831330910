"""Compares methods with the optimum over a series."""
