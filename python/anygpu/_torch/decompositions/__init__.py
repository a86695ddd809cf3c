"""ATen ops written in others, where PyTorch has no decomposition, or one that does not suit."""

from anygpu._torch.decompositions import (  # noqa: F401
    algebra,
    bags,
    bessel,
    ctc,
    deformable,
    distances,
    grids,
    grouped,
    histograms,
    indexing,
    layers,
    losses,
    optimizers,
    random,
    regions,
    resampling,
    segments,
    special,
    synchronized,
    usual,
    windows,
)
from anygpu._torch.decompositions.table import DIFFERENTIATED, OWN, WRAPPERS

__all__ = ["DIFFERENTIATED", "OWN", "WRAPPERS"]
