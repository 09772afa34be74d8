"""Running evaluations on workers, with their costs, and storing the results."""
