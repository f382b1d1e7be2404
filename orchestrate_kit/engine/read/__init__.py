"""Reads a plan without changing it: histories, pages of results, comparisons, labels and the contents of an export."""
