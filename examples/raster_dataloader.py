"""Feeds random chips of GeoTIFFs to PyTorch: python raster_dataloader.py [--start spawn] SCENE.tif..."""

import argparse
from collections.abc import Sequence

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

import tensorferry as ferry


class Chips(Dataset[torch.Tensor]):
    """Opens the rasters once. A forked worker inherits them, and a spawned worker gets them pickled.

    Each raster holds a file descriptor. With thousands of files, keep the paths instead, which `read_windows` takes.
    """

    def __init__(self, paths: Sequence[str], count: int, size: int) -> None:
        self.rasters = [ferry.open_raster(path) for path in paths]
        self.count, self.size = count, size

    def __len__(self) -> int:
        return self.count

    def place(self, index: int) -> tuple[ferry.Raster, object]:
        random = np.random.default_rng(index)
        raster = self.rasters[random.integers(len(self.rasters))]
        row, col = (random.integers(max(side - self.size, 0) + 1) for side in raster.shape[1:])
        return raster, ((row, row + self.size), (col, col + self.size))

    def __getitems__(self, indexes: Sequence[int]) -> torch.Tensor:
        """Reads a whole batch in one call, so that a tile that several chips share is decoded once."""
        return ferry.read_windows(map(self.place, indexes), dtype="f32", scale=True, threads=1).torch()

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.__getitems__([index])[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--start", choices=["fork", "spawn", "forkserver"], help="how workers are started")
    arguments = parser.parse_args()
    chips = Chips(arguments.paths, count=64, size=256)
    loader = DataLoader(
        chips, batch_size=16, num_workers=2, collate_fn=torch.as_tensor, multiprocessing_context=arguments.start
    )
    for batch in loader:
        print(tuple(batch.shape), f"sum {batch.double().sum():.0f}")


if __name__ == "__main__":
    main()
