"""A genetic search on a noisy Rastrigin function, as a model of a search on a proxy."""
