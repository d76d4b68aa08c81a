"""`one_hot`: values, empty inputs and errors."""

import pytest
import torch
import torch.nn.functional as F

import modtests
from modtests.suites._shared import assert_holds

pytestmark = modtests.matrix(check="behaviour")


@pytest.mark.parametrize(("classes", "width"), [(-1, 4), (4, 4), (6, 6)])
def test_values(classes: int, width: int, device: torch.device) -> None:
    labels = [[3, 0, 1], [1, 3, 2]]
    expected = [[[int(i == label) for i in range(width)] for label in row] for row in labels]
    output = F.one_hot(torch.tensor(labels, device=device), classes)
    assert_holds(output, expected, device, torch.int64)


def test_a_0_dim_label_gives_one_row(device: torch.device) -> None:
    assert_holds(F.one_hot(torch.tensor(2, device=device)), [0, 0, 1], device, torch.int64)


def test_no_labels_need_the_number_of_classes(device: torch.device) -> None:
    labels = torch.empty(2, 0, dtype=torch.int64, device=device)
    output = F.one_hot(labels, 5)
    assert (output.shape, output.device, output.dtype) == ((2, 0, 5), device, torch.int64)
    with pytest.raises(RuntimeError, match="Can not infer total number of classes"):
        F.one_hot(labels)


@modtests.matrix(dtypes=[torch.float32, torch.int32, torch.bool], check="behaviour")
def test_labels_must_be_int64(device: torch.device, dtype: torch.dtype) -> None:
    with pytest.raises(RuntimeError, match="only applicable to index tensor"):
        F.one_hot(torch.ones(2, device=device, dtype=dtype), 3)


# An accelerator leaves this to an assert in the kernel, after which the process has no device.
@modtests.only_on("cpu", "sim")
@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_refused(label: int, device: torch.device) -> None:
    with pytest.raises(RuntimeError, match=r"Class values must be|out of bounds"):
        F.one_hot(torch.tensor([0, label], device=device), 3)
