"""The backend for an NVIDIA GPU, implemented with PyTorch and Triton."""
