"""Which of many pictures are worth matching in full: each point votes for its nearest ones."""

import faiss
import numpy as np
import torch

from unbraid.machines.warps import Values
from unbraid.models.keypoints import DESCRIPTOR_UNIT, Keypoints, Points, unpacked

_NEIGHBOURS, _WORDS_SEARCHED = 12, 3
_BLOCK = 64  # pictures


class PointSearch:
    """An inverted file of pictures' points, by the model's own words. It only grows."""

    def __init__(self, keypoints: Keypoints) -> None:
        self.keypoints, words = keypoints, keypoints.words.numpy()
        self._words = faiss.IndexFlatIP(words.shape[1])
        self._words.add(words)
        bytes_as_they_are = faiss.ScalarQuantizer.QT_8bit_direct_signed
        self._index = faiss.IndexIVFScalarQuantizer(
            self._words, *words.shape[::-1], bytes_as_they_are, faiss.METRIC_INNER_PRODUCT, False
        )
        self._index.is_trained, self._index.nprobe = True, _WORDS_SEARCHED

    def __len__(self) -> int:
        return int(self._index.ntotal) // self.keypoints.shape[0]

    def add(self, points: Points) -> None:
        faiss.omp_set_num_threads(torch.get_num_threads())
        for start in range(0, len(points), _BLOCK):
            self._index.add(np.vstack([*unpacked(points[start : start + _BLOCK])[0]]))

    def votes(self, queries: Points, count: int) -> Values:
        """(queries, count), for the first ``count`` pictures: about `Keypoints.evidence`."""
        faiss.omp_set_num_threads(torch.get_num_threads())
        found, size = np.zeros((len(queries), count), np.float32), self.keypoints.shape[0]
        for row, points in enumerate(queries):
            descriptors, rest = unpacked(points)
            products, labels = self._index.search(descriptors, _NEIGHBOURS)
            owners = labels // size
            is_first = ~np.tril(owners[:, :, None] == owners[:, None], -1).any(2)
            kept = (labels >= 0) & (owners < count) & is_first
            weights = self.keypoints.weights(products / DESCRIPTOR_UNIT**2, rest[:, 3:])[kept]
            totals = np.bincount(owners[kept], weights, count)
            found[row] = np.sqrt(totals / self.keypoints.fullest(points))
        return found
