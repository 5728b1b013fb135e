"""Hosts one of a user's models for the server. `__main__.py` is the loop, and `model.py` what a format provides."""
