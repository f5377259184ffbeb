"""Time tinygrad_ann against its peers: run `python -m benchmarks --help`."""
