"""Benchmarks of fairseq-ext beside the stock code. Run them with `scripts/bench`."""
