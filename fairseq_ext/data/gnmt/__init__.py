"""The datasets of NVIDIA's GNMT, for plain PyTorch."""
