"""The entry point of ``python -m platewise``."""

from .cli import main

if __name__ == "__main__":
    main()
