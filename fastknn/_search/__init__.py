"""Datasets, their plans, and batches of queries against them."""
