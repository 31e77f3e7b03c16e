"""The versions of Triton that the kernels have run on."""

import re
import warnings

import triton

from ..core.errors import BackendError

OLDEST, NEWEST_TESTED = (3, 6), (3, 9)
INSTALLED = tuple(int(number) for number in re.findall(r"\d+", triton.__version__)[:2])


def check_triton() -> None:
    oldest, newest = ("{}.{}".format(*version) for version in (OLDEST, NEWEST_TESTED))
    if INSTALLED < OLDEST:
        raise BackendError(
            f"the Triton kernels need Triton {oldest} or later, and {triton.__version__} is installed; "
            "upgrade torch to 2.10 or later, which brings it, or set FERRUM_BACKEND=cpu for the portable path"
        )
    if INSTALLED > NEWEST_TESTED:
        warnings.warn(
            f"ferrum-triton is tested with Triton {oldest} to {newest}, and {triton.__version__} is "
            "installed; run `ferrum-triton check` to verify its results on this machine",
            stacklevel=2,
        )
