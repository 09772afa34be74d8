"""Multi-objective search. It isn't named `search`, which would hide the public function."""
