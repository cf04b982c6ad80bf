"""The part of a model card that describes a model and lists its files."""
