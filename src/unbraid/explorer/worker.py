"""One thread for the work that must not overlap."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from unbraid.errors import InputWarning

_Result = TypeVar("_Result")
# Not a lock: the allocator would keep a decoded picture's memory for each thread that had held one.
_WORKER = ThreadPoolExecutor(1)


def noting(work: Callable[[], _Result]) -> tuple[_Result, list[str]]:
    """The result, and the warnings that are meant for the user, who is not at the terminal."""

    def noted() -> tuple[_Result, list[str]]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = work()
        return result, [str(each.message) for each in caught if each.category is InputWarning]

    return _WORKER.submit(noted).result()
