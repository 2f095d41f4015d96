"""Pairs and data sets that are made by warping real images."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter

import unbraid
from benchmarks.datasets import data_folder
from unbraid.data import Augmentation

# Up to 90°, a factor of e^0.15, and 2 of the 32 pixels.
AFFINE = Augmentation(shift=2 / 32, rotate=90, zoom=0.15)
_DISC = np.hypot(*(np.mgrid[:28, :28] - 13.5)) <= 14


def warp(images: np.ndarray, change: Augmentation, seed: int) -> np.ndarray:
    tensor = torch.tensor(images[:, None], dtype=torch.float32)
    return change.warp(tensor, torch.Generator().manual_seed(seed))[:, 0].numpy()


def natural_images(split: str) -> np.ndarray:
    data = unbraid.read(data_folder() / "cifar10_grey.npz")
    return data.images[data.labels["split"] == split].astype(np.float32)


def affine_patches(split: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The middle 16×16 of each image, and of a warped copy."""
    images = natural_images(split)
    return images[:, 8:24, 8:24], warp(images, AFFINE, seed)[:, 8:24, 8:24]


def digits() -> tuple[np.ndarray, np.ndarray]:
    data = unbraid.read(data_folder() / "mnist.npz")
    return data.images.astype(np.float32), data.labels["digit"].to_numpy()


def round_patches(images: np.ndarray, blur: float = 3.0) -> np.ndarray:
    """The middle 28×28 without its slow changes of brightness, which drown all else."""
    return in_disc((images - gaussian_filter(images, (0, blur, blur)))[:, 2:30, 2:30])


def in_disc(images: np.ndarray) -> np.ndarray:
    """Zero outside the disc that a rotation keeps, and standardised inside it."""
    inside = images[:, _DISC]
    mean, spread = inside.mean(1)[:, None, None], inside.std(1)[:, None, None]
    return (images - mean) * _DISC / (spread + 1)
