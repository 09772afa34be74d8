"""Statistics and verdicts, as pure functions without torch."""
