"""Learning a combination of cheap proxies from a few trained architectures."""
