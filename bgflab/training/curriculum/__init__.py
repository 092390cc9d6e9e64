"""Training on Sudoku: three skills in turn, on the same stacks, optimizers and store as other runs."""
