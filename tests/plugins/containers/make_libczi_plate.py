"""Write ``libczi_plate.czi`` with Zeiss's own library. pylibCZIrw needs Python 3.13 or earlier."""

import itertools
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

path = Path(__file__).with_name("libczi_plate.czi")
path.unlink(missing_ok=True)
with czi.create_czi(str(path), compression_options="zstd1:ExplicitLevel=1") as writer:
    for scene, tile, z, channel in itertools.product(range(2), repeat=4):
        image = (
            np.arange(24, dtype=np.uint16).reshape(4, 6, 1) + (scene * 8 + tile * 4 + z * 2 + channel) * 100
        )
        writer.write(image, (scene * 100 + tile * 6, 0), {"C": channel, "Z": z}, scene=scene)
    writer.write_metadata(
        channel_names={0: "DAPI", 1: "EGFP"}, scale_x=4.5e-7, scale_y=4.5e-7, scale_z=1.5e-6
    )
with czi.edit_czi(str(path)) as editor, editor.edit_session() as builder:
    root = ElementTree.fromstring(builder.get_xml())
    scenes = "".join(
        f'<Scene Index="{index}" Name="{name}"><Shape Name="{name}"><ColumnIndex>{column}</ColumnIndex>'
        f"<RowIndex>{row}</RowIndex></Shape></Scene>"
        for index, (name, row, column) in enumerate([("P1", 16, 1), ("B4", 2, 4)])
    )
    root.find("Metadata/Information/Image/Dimensions").append(
        ElementTree.fromstring(f"<S><Scenes>{scenes}</Scenes></S>")
    )
    builder.set_xml(ElementTree.tostring(root, "unicode"))
