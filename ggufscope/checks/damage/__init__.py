"""Tells damaged tensor data from the oddities that sound models have."""
