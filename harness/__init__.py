"""Measure which cheap proxy ranks a search space correctly, and what it costs."""
