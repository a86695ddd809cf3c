"""Reads CUDA and HIP source into the code of one thread, and launches that."""
