"""Batches as tensors, without fairseq."""
