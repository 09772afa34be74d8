"""Full training of one architecture: its settings, images, checkpoints, ranks and export."""
