"""Processes, signals and the Trainer: what a job needs around it to run on a machine or a cluster."""
