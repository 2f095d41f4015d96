"""Pictures at their own size and in their own colours, for editing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unbraid.data.gaps import has_gaps
from unbraid.data.inputs import LUMA, InputFormat, Inputs, checked_array, pictures_in
from unbraid.errors import InputError
from unbraid.io import decoding
from unbraid.io.blocks import images_per_batch, spans, take
from unbraid.io.dataset import Dataset
from unbraid.io.holders import unpacked
from unbraid.io.pictures import read_one


def originals(X: Inputs, input_format: InputFormat) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Batches of one size, in the format's range: as they are, and as the model reads them."""
    X, _ = unpacked(X)
    files = X.files if isinstance(X, Dataset) else pictures_in(X)
    for file in files or ():
        with decoding.trusting_our_limit():
            own = read_one(file, partial(decoding.whole, rules=input_format.rules))[None]
        step = (input_format.white - input_format.black) / 255
        if (step, input_format.black) != (1, 0):  # A large one is kept as bytes if it can be.
            own = own.astype(np.float32) * step + input_format.black
        yield own, input_format.array([file])
    if files is not None:
        return
    array = checked_array(X)
    array = input_format.batch(array[None] if array.ndim == 2 else array)
    if array.shape[3:] not in ((), (1,), (3,)):
        raise InputError(
            f"The data has shape {array.shape}. Pictures are (N, H, W) or (N, H, W, 3)."
        )
    if has_gaps(array):
        raise InputError("The data has NaN. To edit pictures with gaps, impute them first.")
    input_format.check_scale(array)
    for rows in spans(len(array), images_per_batch(array.shape[1:])):
        batch = take(array, rows)
        seen = batch.reshape(*batch.shape[:3], -1)
        if seen.shape[3] > input_format.tensor_shape[0]:
            seen = seen @ LUMA[:, None]
        yield batch, np.broadcast_to(seen, (*seen.shape[:3], input_format.tensor_shape[0]))
