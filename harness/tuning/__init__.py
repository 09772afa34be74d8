"""Tuning a proxy's settings with Optuna."""
