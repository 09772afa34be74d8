"""Which architectures a study scores, and against which ground truth."""
