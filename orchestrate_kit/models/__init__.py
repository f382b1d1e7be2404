"""Calls to models: what they cost, how they are sent, and one package for each provider."""
