"""The orders of the Zernike polynomials. Column names need them, so this module does not import numba."""


def list_zernike_orders(degree: int) -> list[tuple[int, int]]:
    """Return the degree n and the repetition m of each Zernike polynomial up to `degree`."""
    return [(n, m) for n in range(degree + 1) for m in range(n % 2, n + 1, 2)]
