"""What setup.py needs to find torch and CUDA. It is not installed."""

OLDEST_TORCH = (2, 11)
# An upper bound or an exact version would make installers replace the user's torch.
SUPPORTED_TORCH = "torch>={}.{}".format(*OLDEST_TORCH)
