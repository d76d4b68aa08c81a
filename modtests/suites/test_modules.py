"""Every check on every class of torch.nn."""

from modtests import suite
from modtests.catalogue import cases

test_modules = suite(*cases())
