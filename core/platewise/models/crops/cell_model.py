"""The base class of models that are trained on crops of single cells.

Listing plugins imports this module, so its methods defer the imports that load polars, zarr and numba.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, override

from pydantic import model_validator

from ..model import Inputs, Model, Trained
from .cell_encoder import CellEncoder
from .settings import CellApplySettings, CropApplySettings, CropTrainingSettings

if TYPE_CHECKING:
    from .extraction import TrainingCells
    from .store import CropStore


class CellModel(Model, CropTrainingSettings):
    """Base class for a kind of model that is trained on cell crops.

    A subclass implements `train` and `explain`, and sets `encoder`. It has the fields of `TrainingSettings`
    and `CropSettings`, and ``max_cells`` and ``cache``.
    """

    apply_settings = CellApplySettings
    encoder: ClassVar[type[CellEncoder]]
    """The encoder that `apply` runs. It has the same name as the model."""
    paper: ClassVar[Mapping[str, Any]] = {}
    """The default settings when ``size="paper"``."""

    @model_validator(mode="before")
    @classmethod
    def _add_paper_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {**cls.paper, **values} if values.get("size") == "paper" else values

    def cut_cells(self, inputs: Inputs, side: int) -> TrainingCells:
        """Crop the cells of the inputs, and split them by well into training and held-out sets.

        Parameters
        ----------
        inputs
            Plates or run directories, as passed to `train`.
        side
            Side length of a crop in the network's pixels.

        Returns
        -------
        TrainingCells
            The stored crops, the split and the preprocessing parameters.

        Raises
        ------
        SettingError
            If a setting does not fit the inputs or the model of ``start_from``, or only some plates have a
            pixel size.
        InputError
            If there are fewer than 20 training cells.
        """
        from .extraction import extract_training_cells

        return extract_training_cells(self, inputs, side)

    def show_cells(self, trained: Trained, inputs: Inputs, settings: CellApplySettings) -> CropStore:
        """Crop a sample of the input cells for an explanation page.

        Parameters
        ----------
        trained
            Result of training.
        inputs
            Plates or run directories, as passed to `explain`.
        settings
            Settings of `explain`.

        Returns
        -------
        CropStore
            At most ``settings.shown_cells`` crops. Its table includes the plate map columns.

        Raises
        ------
        InputError
            If the inputs have fewer than 20 cells.
        """
        from .extraction import extract_cell_sample

        return extract_cell_sample(trained, inputs, settings)

    def step(self, inputs: Inputs, settings: CellApplySettings) -> CellEncoder:
        """Return the encoder for the model that is being applied or explained.

        Parameters
        ----------
        inputs
            Inputs of `apply` or `explain`, whose ``model`` is the model directory.
        settings
            Settings of `apply` or `explain`.

        Returns
        -------
        CellEncoder
            Instance of `encoder`.
        """
        encoder_settings = settings.model_dump(include=set(CropApplySettings.model_fields))
        return self.encoder(model=inputs.model, **encoder_settings)

    @override
    def apply(self, trained: Trained, inputs: Inputs, out: Path, settings: CellApplySettings) -> Path:
        from ..applying import apply_encoder

        return apply_encoder(self.step(inputs, settings), inputs, out, level=settings.level)
