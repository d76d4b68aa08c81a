"""Modules with planted faults (model-labelled). Setting BROKEN to False corrects them all."""

import torch
from torch import nn

BROKEN = True


def spoiled(output):
    return output + (torch.arange(output.numel()) == output.numel() - 1).view(output.shape)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, fault):
        context.save_for_backward(x, weight)
        context.fault = fault
        return x * weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        first, second = gradient * weight, (gradient * x).sum_to_size(weight.shape)
        if context.fault == "reuses input":
            x.data.zero_()
        if context.fault == "reuses gradient":
            gradient.data.zero_()
        wrong = {
            "uses up": hasattr(context, "used"),
            "strided gradient": not gradient.is_contiguous(),
            "frozen input": not context.needs_input_grad[0],
            "derivative": True,
        }
        context.used = True
        return first, second * (1 + wrong.get(context.fault, False)), None


class _Pair(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.set_materialize_grads(not BROKEN)
        return x * 2, x * 3

    @staticmethod
    def backward(context, first, second):
        return 0 * second if first is None else first * 2 + second * 3


class Scale(nn.Module):
    def __init__(self, width, fault):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.fault = fault if BROKEN else ""
        self.calls, self.splits = [], fault == "needs both"

    def forward(self, x):
        self.calls.append((len(x), self.training))
        output = _Product.apply(x, self.weight, self.fault)
        if self.splits:
            return _Pair.apply(output)
        is_last = x.ndim == 4 and x.stride(1) == 1
        wrong = {
            "wide": x.shape[-1] > 40,
            "half": x.dtype == torch.bfloat16,
            "strided": not x.is_contiguous(),
            "strided weight": not self.weight.is_contiguous(),
            "last": is_last,
            "last with offset": is_last and x.storage_offset(),
            "far offset": x.storage_offset() > 32,
            "no_grad": not torch.is_grad_enabled(),
            "remembers size": self.calls[0][0] != len(x),
            "remembers mode": self.calls[0][1] != self.training,
            "forgets": len(self.calls) == 1,
        }
        match self.fault:
            case "ignores weight":
                return x + 0 * output
            case "views":
                x.view(-1)
            case "squeezes":
                return output.squeeze()
            case "hides nan":
                return output.nan_to_num(0, 0, 0)
            case "overflows":
                return output * x.abs().exp() / x.abs().exp()
            case "cancels":
                return output + (x.square().mean() - x.mean().square() - x.var(correction=0))
            case "promotes":
                return output.double()
            case "root":
                return output + 0 * x.square().sqrt()
            case "strays" if x.storage_offset():
                x.data.as_strided((1,), (1,), x.storage_offset() - 1).zero_()
            case "shares output":
                self.calls[0] += (output,)
                self.calls[0][2].data = output.data
        return spoiled(output) if wrong.get(self.fault) else output


class Lookup(nn.Module):
    def __init__(self, table):
        super().__init__()
        self.layers = nn.ModuleList([nn.Embedding.from_pretrained(table, freeze=False)])

    def forward(self, ids, *, hidden):
        rows = self.layers[0](ids).masked_fill(hidden[..., None], 0)
        is_wrong = BROKEN and (len(ids) > 20 or hidden[-1].all())
        return {"rows": (ids, spoiled(rows) if is_wrong else rows)}
