"""`curves`: how few epochs are enough, from learning curves."""
