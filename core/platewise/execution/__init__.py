"""dask workers, retries and devices. This package has no knowledge of plates."""
