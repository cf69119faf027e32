"""What setup.py needs to find torch and CUDA. It is not installed."""
