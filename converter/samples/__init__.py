"""Inputs for calibration and verification, from files, folders, iterables and pictures."""
