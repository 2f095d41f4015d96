"""HotSpotter's method (Crall et al. 2013): RootSIFT, votes by the nearest descriptors, one warp."""

import cv2
import faiss
import numpy as np

SIDE, POINTS, NEIGHBOURS, VERIFIED = 256, 500, 4, 60


def describe(file) -> tuple[np.ndarray, np.ndarray]:
    """Upright points, and their descriptors."""
    grey = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
    scale = SIDE / np.sqrt(grey.size)
    grey = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    grey, sift = cv2.createCLAHE(2.0, (4, 4)).apply(grey), cv2.SIFT_create(0, 3, 0.01, 20)
    points = sorted({p.pt: p for p in sift.detect(grey)}.values(), key=lambda p: -p.response)[
        :POINTS
    ]
    for point in points:
        point.angle = 0
    counts = sift.compute(grey, points)[1]
    return np.float32([p.pt for p in points]), np.sqrt(
        counts / (counts.sum(1, keepdims=True) + 1e-6)
    )


def scores(queries: list, gallery: list) -> np.ndarray:
    """Each point votes for its nearest in the gallery, by their lead over the next."""
    places, descriptors = map(np.vstack, zip(*gallery, strict=True))
    owners = np.repeat(np.arange(len(gallery)), [len(each[0]) for each in gallery])
    index = faiss.IndexIVFFlat(faiss.IndexFlatL2(128), 128, 256)
    index.train(descriptors)
    index.add(descriptors)
    index.nprobe, table = 16, np.zeros((len(queries), len(gallery)))
    for row, (own, described) in enumerate(queries):
        squares, nearest = index.search(described, NEIGHBOURS + 1)
        votes, nearest = (np.sqrt(squares[:, -1:]) - np.sqrt(squares[:, :-1])), nearest[:, :-1]
        totals = np.bincount(owners[nearest].ravel(), votes.ravel(), len(gallery))
        for picture in np.argsort(-totals)[:VERIFIED]:
            points, ranks = np.nonzero(owners[nearest] == picture)
            if len(points) > 2:
                pair = own[points], places[nearest[points, ranks]]
                agree = cv2.estimateAffinePartial2D(*pair, ransacReprojThreshold=0.05 * SIDE)[1]
                table[row, picture] = votes[points, ranks] @ agree.ravel()
    return table
