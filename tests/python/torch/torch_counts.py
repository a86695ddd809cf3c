import anygpu
import torch


def new_programs():
    """How many different tapes have run, whether or not their plans were on disk."""
    torch.ocl.synchronize()
    return anygpu.stats()["programs_compiled"] + anygpu.stats()["programs_loaded"]
