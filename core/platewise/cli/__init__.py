"""The command line. Each command wraps the Python API, and imports it only when it runs."""

from .app import app as app
from .app import main as main
