import pytest
import torch


@pytest.fixture(autouse=True)
def _same_weights():
    """Generated networks start from the same weights, whichever tests have run before."""
    torch.manual_seed(0)
