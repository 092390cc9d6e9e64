import os

# Stored outputs have no progress bars, so the kernels that nbval starts must show none.
os.environ["TQDM_DISABLE"] = "1"
