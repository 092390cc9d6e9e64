"""One training loop for every task, model and method."""
