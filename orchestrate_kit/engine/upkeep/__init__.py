"""Cleaning, renaming and deleting a store, and putting its uncertain spend right."""
