"""What the commands share: settings, data, scores, ground truth and the output folder."""
