"""Drop-in replacements for other libraries: change the import, and nothing else."""
