"""The memory that an HDF5 file asks for, known before any of it is read."""

import math

import h5py

from jaxrl_offline.data.checks.limits import check_fits, check_piece_fits


def hdf5_bytes(array: h5py.Dataset) -> int:
    """Returns the size that the array declares, however little of it the file stores."""
    least = 1 if array.ndim > 2 else 4  # vectors become float32
    return math.prod(array.shape or ()) * max(array.dtype.itemsize, least)


def check_hdf5_fits(source: object, file: h5py.Group, most: float) -> None:
    sizes = []
    file.visititems(lambda _, x: sizes.append(hdf5_bytes(x)) if isinstance(x, h5py.Dataset) else None)
    check_piece_fits(source, sum(sizes), most)
    check_fits(source, max(sizes, default=0))
