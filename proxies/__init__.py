"""Proxies: one file for each proxy or family, and the one training loop."""
