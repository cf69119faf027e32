"""What operations share when they are restated for other devices, compilers and exporters."""
