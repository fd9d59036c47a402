"""The backend for the CPUs of a Ray cluster. The driver is the user's process, and the workers are Ray actors."""
