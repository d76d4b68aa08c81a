"""Shows a backend's faults without modtests: a function's outcome there differs from the CPU's."""

import contextlib

import torch


def ramp(*shape, device):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).sin().view(shape).to(device)


def outcome(function, device):
    torch.manual_seed(0)
    try:
        return function(device).detach().to("cpu").double()
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"


def agree(expected, actual):
    if isinstance(expected, str) or isinstance(actual, str):
        return str(expected) == str(actual)
    return expected.shape == actual.shape and torch.allclose(expected, actual, atol=1e-3)


def brief(result):
    if isinstance(result, str):
        return result[:90]
    return f"{tuple(result.shape)} {[round(each, 3) for each in result.flatten().tolist()[:6]]}"


def show(faults, device, context=contextlib.nullcontext):
    for name, fault in faults.items():
        expected = outcome(fault, "cpu")
        with context():
            actual = outcome(fault, device)
            outcome(lambda place: torch.ones(1).to(place) + 1, device)  # It may raise twice.
        print("same" if agree(expected, actual) else "differs", name)
        print(f"    cpu: {brief(expected)}\n    {device}: {brief(actual)}")
