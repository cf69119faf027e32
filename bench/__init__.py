"""torchpool's benchmarks. Run `python -m bench --help` in the source folder."""
