"""The files at both ends of a volume job: .npy, Zarr, OME-Zarr and TIFF."""
