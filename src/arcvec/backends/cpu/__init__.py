"""The CPU backend: multithreaded training and search on the local machine."""
