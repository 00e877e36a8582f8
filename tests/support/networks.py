"""Helpers for the tests of torch networks."""

import torch

from edge_tracker.core.signature import PRIOR_WIDTHS, Prior


def create_prior(*fields):
    return Prior(*torch.from_numpy(Prior(*fields).pack()).split(PRIOR_WIDTHS, 1))
