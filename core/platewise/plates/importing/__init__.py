"""Converting a microscope's directory to an OME-Zarr plate."""
