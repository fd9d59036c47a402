"""Utilities that every layer may import: files, memory, threads, random generators and progress reporting."""
