"""The colocalization metrics, their feature names, and the Costes search methods."""

from typing import Literal

Metric = Literal["correlation", "overlap", "manders", "rwc", "costes"]
CostesSearch = Literal["faster", "fast", "accurate"]

FEATURES: dict[Metric, tuple[str, ...]] = {
    "correlation": ("Correlation_{0}_{1}",),
    "overlap": ("Overlap_{0}_{1}", "K_{0}_{1}", "K_{1}_{0}"),
    "manders": ("Manders_{0}_{1}", "Manders_{1}_{0}"),
    "rwc": ("RWC_{0}_{1}", "RWC_{1}_{0}"),
    "costes": ("Costes_{0}_{1}", "Costes_{1}_{0}"),
}
