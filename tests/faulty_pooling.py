"""Gives the CPU the fault that torch 2.13 has on CUDA: a padded pool's gradient is shifted."""

import warnings
from contextlib import contextmanager

import torch

from harness.evaluate.workers.torch_faults import BACKWARD, correct_pooling


@contextmanager
def faulty_pooling():
    right = torch.library.get_kernel(BACKWARD.grad_input, "CPU")

    def into(keys, above, inputs, size, stride, padding, *rest, grad_input):
        right.call_boxed(keys, above, inputs, size, stride, padding, *rest, grad_input=grad_input)
        if inputs.dim() == 4 and inputs.stride(1) == 1 and inputs.stride(3) == inputs.shape[1]:
            grad_input.copy_(grad_input.roll((padding[0], padding[-1]), (2, 3)))
        return grad_input

    def returned(keys, above, inputs, *rest):
        return into(keys, above, inputs, *rest, grad_input=torch.empty_like(inputs))

    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings(action="ignore"):
        for overload, kernel in ((BACKWARD.grad_input, into), (BACKWARD.default, returned)):
            library.impl(overload, kernel, "CPU", with_keyset=True)
    correct_pooling.cache_clear()
    try:
        yield
    finally:
        correct_pooling.cache_clear()  # which drops the correction too
        library._destroy()
