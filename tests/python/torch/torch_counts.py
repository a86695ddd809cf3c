import anygpu
import torch


def new_programs():
    """How many different tapes have run, whether or not their plans were on disk."""
    torch.ocl.synchronize()
    return anygpu.stats()["programs_compiled"] + anygpu.stats()["programs_loaded"]


def counted(function, *arguments):
    """Its result, what it adds to each count, and to the peak of the memory."""
    torch.ocl.synchronize()
    torch.ocl.reset_peak_memory_stats()
    before, held = anygpu.stats(), torch.ocl.memory_allocated()
    result = function(*arguments)
    torch.ocl.synchronize()
    counts = {name: count - before[name] for name, count in anygpu.stats().items()}
    return result, counts | {"peak": torch.ocl.max_memory_allocated() - held}
