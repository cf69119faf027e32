"""The functions of torchpool.functional, each written once for all ranks."""
