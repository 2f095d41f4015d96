"""Encoding a folder or an array file that need not fit in memory."""

from collections.abc import Iterator

import numpy as np

from unbraid.data import Parts
from unbraid.estimators.disentangler import Disentangler
from unbraid.estimators.network import Array, Codes
from unbraid.training import current_team


def encode_parts(model: Disentangler, parts: Parts) -> tuple[list[str], Codes]:
    """The names and codes of the images that can be read. A team's members share the parts."""
    team, network, dtype = current_team(), model.network_, model._dtype
    unread: dict[int, str] = {}

    def work(span: slice) -> tuple[Array, dict[int, str]]:
        _, array, reasons = parts.load(span)
        return network.transform(array, dtype) if len(array) else np.empty(0, "f4"), reasons

    def found() -> Iterator[Array]:
        for codes, reasons in team.map(work, parts.spans(team.size)):
            unread.update(reasons)
            yield codes

    codes = network.by_group(found(), len(parts.data))
    parts.report(unread)
    return [name for row, name in enumerate(parts.data.names) if row not in unread], codes
