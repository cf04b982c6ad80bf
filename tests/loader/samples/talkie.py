"""Talkie."""

from tests.loader.sample import UNGROUPED, Sample

SAMPLES = [Sample("talkie", UNGROUPED)]
