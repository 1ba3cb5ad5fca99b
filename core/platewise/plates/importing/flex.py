"""Reading the layout of an Opera's Flex file, which is a TIFF with XML in a private tag."""

from xml.etree.ElementTree import fromstring

from ...errors import InputError
from .layout import FileImage, FileLayout

FLEX_TAG = 65200


def read_flex_layout(path: str, xml: str, page_count: int) -> FileLayout:
    """Return the images of a Flex file. The channel varies fastest, then z, and then the field."""
    root = fromstring(xml.strip("\0 \r\n"))
    arrays = root.findall(".//{*}Array")
    if any(float(array.get("Factor", 1)) != 1 for array in arrays):
        raise InputError(
            f"{path} stores intensities with a scale factor. Convert it to OME-TIFF with Bio-Formats."
        )
    names = [array.get("Name", "") for array in arrays]
    channels = list(dict.fromkeys(names))
    z_count, field_count = (
        len({element.get("No") for element in root.iterfind(f".//{{*}}{tag}")}) or 1
        for tag in ("Plane", "Field")
    )
    frame_count = len(channels) * z_count
    has_known_order = channels and names == channels * (page_count // len(channels))
    if not has_known_order or page_count not in (frame_count, frame_count * field_count):
        raise InputError(
            f"{path} has {page_count} images, but lists {len(channels)} channels, {z_count} z planes and "
            f"{field_count} fields. Convert it to OME-TIFF with Bio-Formats."
        )
    images = []
    for page, name in enumerate(names):
        series, frame = divmod(page, frame_count)
        z, channel = divmod(frame, len(channels))
        images.append(FileImage({"channel": channel, "z": z}, page, None, series, frame, name))
    width, height = (float(root.findtext(f".//{{*}}ImageResolution{axis}") or 0) * 1e6 for axis in "XY")
    return FileLayout(images, pixel_size=(width, height or width) if width > 0 else None)
