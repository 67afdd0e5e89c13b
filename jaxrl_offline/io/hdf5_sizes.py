"""The memory that an HDF5 file asks for, known before any of it is read."""

import math

import h5py

from jaxrl_offline.data.checks.limits import check_fits


def hdf5_bytes(array: h5py.Dataset) -> int:
    """Returns the size that the array declares, however little of it the file stores."""
    return math.prod(array.shape or ()) * max(array.dtype.itemsize, 4)


def check_hdf5_fits(source: object, file: h5py.Group) -> None:
    sizes = []
    file.visititems(lambda _, x: sizes.append(hdf5_bytes(x)) if isinstance(x, h5py.Dataset) else None)
    check_fits(source, sum(sizes))
