"""Minimal writers for the container formats, which no library for this Python version writes."""

import json
import struct
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from xml.sax.saxutils import quoteattr

import numpy as np
import pytest

START_TIME = 1_700_000_000
TIME_STEP = 60


@dataclass
class Acquisition:
    """The content of one file. `pixels` has the axes position, time, z, channel, y and x."""

    names: list
    pixels: np.ndarray
    channels: tuple = ("DAPI", "GFP")
    pixel_size: float = 0.65
    z_step: float = 2.0
    bit_depth: int = 12
    options: dict = field(default_factory=dict)


def encode_variant(values):
    """Encode a dictionary in NIS-Elements' binary metadata format."""
    items = []
    for key, value in values.items():
        name = f"{key}\0".encode("utf-16-le")
        if isinstance(value, dict):
            content = encode_variant(value)
            header = struct.pack("<IQ", len(value), 14 + len(name) + len(content))
            type_code, payload = 11, header + content + bytes(8 * len(value))
        elif isinstance(value, str):
            type_code, payload = 8, f"{value}\0".encode("utf-16-le")
        else:
            type_code, code = {bool: (1, "?"), int: (3, "I"), float: (6, "d")}[type(value)]
            payload = struct.pack(f"<{code}", value)
        items.append(bytes([type_code, len(name) // 2]) + name + payload)
    return b"".join(items)


def write_nd2(path, acquisition):
    """The options are ``frame_wells``, the well plate metadata, and ``frame_count``, for an aborted run."""
    position_count, time_count, z_count, channel_count, height, width = acquisition.pixels.shape
    frames = acquisition.pixels.transpose(1, 0, 2, 4, 5, 3).reshape(-1, height, width, channel_count)
    frames = frames[: acquisition.options.get("frame_count")]
    points = {f"i{i:010}": {"dPosX": 1.0 * i, "dPosName": name} for i, name in enumerate(acquisition.names)}
    experiment = {}
    for loop_type, parameters in (
        (4, {"uiCount": z_count, "dZStep": acquisition.z_step}),
        (2, {"uiCount": position_count, "Points": points}),
        (1, {"uiCount": time_count, "dStart": 0.0, "dPeriod": TIME_STEP * 1e3, "dDuration": 0.0}),
    ):
        if parameters["uiCount"] > 1 or (loop_type == 2 and any(acquisition.names)):
            inner = (
                {"uiNextLevelCount": 1, "ppNextLevelEx": {"i0000000000": experiment}} if experiment else {}
            )
            experiment = {"eType": loop_type, "uLoopPars": parameters, **inner}
    attributes = {
        "uiWidth": width, "uiWidthBytes": 2 * width * channel_count, "uiHeight": height,
        "uiComp": channel_count, "uiBpcInMemory": 16, "uiBpcSignificant": acquisition.bit_depth,
        "uiSequenceCount": len(frames), "eCompression": 2, "ePixelType": 1,
    }  # fmt: skip
    planes = {
        f"a{i}": {"sDescription": name, "uiCompCount": 1, "pFluorescentProbe": {"m_sName": name}}
        for i, name in enumerate(acquisition.channels)
    }
    picture = {
        "bCalibrated": True,
        "dCalibration": acquisition.pixel_size,
        "dTimeAbsolute": 2440587.5 + START_TIME / 86400,
        "sPicturePlanes": {"uiCount": channel_count, "sPlaneNew": planes},
    }
    times = np.arange(len(frames)) // (position_count * z_count) * TIME_STEP * 1e3
    chunks = {
        "ImageAttributesLV!": encode_variant({"SLxImageAttributes": attributes}),
        "ImageMetadataSeqLV|0!": encode_variant({"SLxPictureMetadata": picture}),
        "CustomData|AcqTimesCache!": times.tobytes(),
    }
    if experiment:
        chunks["ImageMetadataLV!"] = encode_variant({"SLxExperiment": experiment})
    if frame_wells := acquisition.options.get("frame_wells"):
        chunks["CustomData|WellPlateFrameInfoZJSON!"] = zlib.compress(json.dumps(frame_wells).encode())
    chunks |= {f"ImageDataSeq|{i}!": bytes(8) + frame.tobytes() for i, frame in enumerate(frames)}

    def encode_chunk(name, content):
        name_size = 4072 if name.startswith("ImageDataSeq") else max(32, len(name))  # pixels start a page
        return struct.pack(f"<IIQ{name_size}s", 0x0ABECEDA, name_size, len(content), name.encode()) + content

    content, chunk_map = encode_chunk("ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0")), b""
    for name, chunk in chunks.items():
        chunk_map += name.encode() + struct.pack("<QQ", len(content), len(chunk))
        content += encode_chunk(name, chunk)
    chunk_map += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    path.write_bytes(content + encode_chunk("ND2 FILEMAP SIGNATURE NAME 0001!", chunk_map))


def write_czi(path, acquisition):
    """The options are ``scenes``, their XML, ``barcode``, and ``axis``, which replaces Z."""

    def encode_segment(name, content):
        content += bytes(-len(content) % 32)
        return struct.pack("<16sqq", name, len(content), len(content)) + content

    options, body, entries = acquisition.options, b"", []
    for scene, time, z, channel in np.ndindex(acquisition.pixels.shape[:4]):
        image = acquisition.pixels[scene, time, z, channel]
        axes = {
            "X": (100 * scene, image.shape[1]),
            "Y": (0, image.shape[0]),
            options.get("axis", "Z"): (z, 1),
        }
        axes |= {"C": (channel, 1), "T": (time, 1), "S": (scene, 1), "M": (0, 1)}
        entry = struct.pack("<2siqii6xi", b"DV", 1, 544 + len(body), 0, 0, len(axes))
        entry += b"".join(struct.pack("<4siifi", a.encode(), i, n, 0, n) for a, (i, n) in axes.items())
        timestamp = datetime.fromtimestamp(START_TIME + TIME_STEP * time, UTC)
        tags = (
            f"<METADATA><Tags><AcquisitionTime>{timestamp:%FT%T}.0000000Z</AcquisitionTime></Tags></METADATA>"
        )
        header = struct.pack("<iiq", len(tags), 0, image.nbytes) + entry.ljust(240, b"\0")
        body += encode_segment(b"ZISRAWSUBBLOCK", header + tags.encode() + image.tobytes())
        entries.append(entry)
    scenes = options.get("scenes") or "".join(
        f'<Scene Index="{index}" Name="P{index + 1}"><ArrayName>{name}</ArrayName></Scene>'
        for index, name in enumerate(acquisition.names)
    )
    channels = "".join(f"<Channel Name={quoteattr(name)}/>" for name in acquisition.channels)
    spacings = acquisition.pixel_size, options.get("pixel_height", acquisition.pixel_size), acquisition.z_step
    distances = "".join(
        f'<Distance Id="{axis}"><Value>{spacing}E-06</Value></Distance>'
        for axis, spacing in zip("XYZ", spacings, strict=True)
    )
    document = (
        f"<ImageDocument><Metadata><Information><Image><ComponentBitCount>{acquisition.bit_depth}"
        "</ComponentBitCount><AcquisitionDateAndTime>2023-11-14T22:13:20.0000000Z</AcquisitionDateAndTime>"
        f"<Dimensions><Channels>{channels}</Channels><S><Scenes>{scenes}</Scenes></S></Dimensions></Image>"
        f"</Information><Scaling><Items>{distances}</Items></Scaling><AttachmentInfos><AttachmentInfo><Label>"
        f"<Barcodes><Barcode><Content>{options.get('barcode', '')}</Content></Barcode></Barcodes></Label>"
        "</AttachmentInfo></AttachmentInfos></Metadata></ImageDocument>"
    ).encode()
    directory = encode_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", len(entries)) + b"".join(entries))
    offsets = 544 + len(body), 544 + len(body) + len(directory)
    header = struct.pack("<ii8x16s16siqq", 1, 0, b"id", b"id", 0, *offsets).ljust(512, b"\0")
    metadata = encode_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(document)) + document)
    path.write_bytes(encode_segment(b"ZISRAWFILE", header) + body + directory + metadata)


def write_lif(path, acquisition):
    """Each name is an image's path. The options are ``order``, of the axes, and ``is_confocal``.

    With M in ``order``, the file has one image, whose tiles are the positions.
    """
    order, tree, blocks = acquisition.options.get("order", "TCZ"), {}, b""
    has_tiles = "M" in order
    axes = ("M" if has_tiles else "") + "TZCYX"
    for index, name in enumerate(acquisition.names[:1] if has_tiles else acquisition.names):
        stack = acquisition.pixels if has_tiles else acquisition.pixels[index]
        stack = stack.transpose([axes.index(axis) for axis in f"{order}YX"]).copy()
        sizes, strides = (dict(zip(f"{order}YX", v, strict=True)) for v in (stack.shape, stack.strides))
        spacings = {"X": acquisition.pixel_size, "Y": acquisition.pixel_size, "Z": acquisition.z_step}
        dimensions = "".join(
            f'<DimensionDescription DimID="{number}" NumberOfElements="{sizes[axis]}" Origin="0" Unit="m" '
            f'Length="{(sizes[axis] - 1) * spacings.get(axis, 1)}e-6" BytesInc="{strides[axis]}" BitInc="0"/>'
            for axis, number in {"X": 1, "Y": 2, "Z": 3, "T": 4, "M": 10}.items()
            if sizes.get(axis, 1) > 1
        )
        is_confocal = acquisition.options.get("is_confocal")
        channels = "".join(
            f'<ChannelDescription DataType="0" ChannelTag="0" Resolution="{acquisition.bit_depth}" Min="0" '
            'Max="4095" NameOfMeasuredQuantity="" Unit="" LUTName="Gray" IsLUTInverted="0" BitInc="0" '
            f'BytesInc="{i * strides["C"]}"><ChannelProperty><Key>DyeName</Key>'
            f"<Value>{f'Leica/{channel}' if is_confocal else ''}</Value></ChannelProperty>"
            "</ChannelDescription>"
            for i, channel in enumerate(acquisition.channels)
        )
        cameras = "".join(
            f'<WideFieldChannelInfo ContrastingMethodName="FLUO" FluoCubeName={quoteattr(channel)}/>'
            for channel in (() if is_confocal else acquisition.channels)
        )
        times = (frame[order.index("T")] for frame in np.ndindex(stack.shape[:-2]))
        timestamps = " ".join(f"{(11644473600 + START_TIME + TIME_STEP * t) * 10**7:x}" for t in times)
        node = tree
        for part in name.split("/"):
            node = node.setdefault(part, {})
        node[None] = (
            f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
            '</Dimensions></ImageDescription><Attachment Name="HardwareSetting"><ATLCameraSettingDefinition>'
            f"<WideFieldChannelConfigurator>{cameras}</WideFieldChannelConfigurator>"
            f"</ATLCameraSettingDefinition></Attachment><TimeStampList>{timestamps}</TimeStampList></Image>"
            f'</Data><Memory Size="{stack.nbytes}" MemoryBlockID="MemBlock_{index}"/>'
        )
        block_id = f"MemBlock_{index}".encode("utf-16-le")
        blocks += struct.pack(
            "<IIBQBI", 0x70, 14 + len(block_id), 0x2A, stack.nbytes, 0x2A, len(block_id) // 2
        )
        blocks += block_id + stack.tobytes()

    def format_element(name, node):
        children = "".join(format_element(*item) for item in node.items() if item[0] is not None)
        content = node.get(None, "<Data/>")
        return (
            f'<Element Name={quoteattr(name)} UniqueID="1">{content}<Children>{children}</Children></Element>'
        )

    document = (
        f'<LMSDataContainerHeader Version="2">{format_element("Project", tree)}</LMSDataContainerHeader>'
    )
    header = struct.pack("<IIBI", 0x70, 5 + 2 * len(document), 0x2A, len(document))
    path.write_bytes(header + document.encode("utf-16-le") + blocks)


def write_micro_manager(path, acquisition):
    """Write a file for each position, with the stem of `path` as the prefix. The option is ``version``."""
    position_count, time_count, z_count, channel_count, height, width = acquisition.pixels.shape
    version = acquisition.options.get("version", 2)
    summary = {
        "MicroManagerVersion": str(version), "Prefix": path.stem, "ChNames": acquisition.channels,
        "Positions": position_count, "Frames": time_count, "Slices": z_count, "Channels": channel_count,
        "z-step_um": acquisition.z_step,
    }  # fmt: skip
    entries = [{"Label": name} for name in acquisition.names]
    if version == 2:
        summary |= {"StagePositions": entries, "StartTime": "2023-11-14 23:13:20.000 +0100"}
        camera = {"PixelSizeUm": acquisition.pixel_size, "BitDepth": acquisition.bit_depth}
    else:
        summary |= {"InitialPositionList": entries, "Time": "2023-11-14 23:13:20 +0100"}
        summary, camera = (
            summary | {"PixelSize_um": acquisition.pixel_size, "BitDepth": acquisition.bit_depth},
            {},
        )
    summary_text = json.dumps(summary).encode()
    frames = list(np.ndindex(time_count, z_count, channel_count))
    for position, name in enumerate(acquisition.names):
        index_map, pages = struct.pack("<II", 3453623, len(frames)), b""
        first_offset = 40 + len(summary_text) + 8 + 20 * len(frames)
        for index, (time, z, channel) in enumerate(frames):
            image, offset = acquisition.pixels[position, time, z, channel], first_offset + len(pages)
            text = (
                json.dumps({"PositionName": name, "ElapsedTime-ms": 1e3 * TIME_STEP * time, **camera}) + "\0"
            )
            start = offset + 162
            tags = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: start, 274: 1, 277: 1, 278: height}
            tags |= {279: image.nbytes, 284: 1, 296: 1}
            pages += struct.pack("<H", 13) + b"".join(
                struct.pack("<HHII", t, 4, 1, v) for t, v in tags.items()
            )
            next_offset = start + image.nbytes + len(text) if index + 1 < len(frames) else 0
            pages += struct.pack("<HHIII", 51123, 2, len(text), start + image.nbytes, next_offset)
            pages += image.tobytes() + text.encode()
            index_map += struct.pack("<5I", channel, z, time, position, offset)
        offsets = first_offset, 54773648, 40 + len(summary_text), 483765892, 0, 99384722, 0
        header = b"II*\0" + struct.pack("<9I", *offsets, 2355492, len(summary_text))
        path.with_name(f"{path.stem}_MMStack_{name}.ome.tif").write_bytes(
            header + summary_text + index_map + pages
        )


WRITERS = {".nd2": write_nd2, ".czi": write_czi, ".lif": write_lif, ".tif": write_micro_manager}


@pytest.fixture
def write_container(tmp_path):
    """Write random pixels to a file in ``tmp_path / "source"``, and return them."""
    rng = np.random.default_rng(0)

    def write_file(filename, names, shape=(1, 1), channels=("DAPI", "GFP"), pixel_size=0.65, **options):
        pixels = rng.integers(1, 4096, (len(names), *shape, len(channels), 4, 6), np.uint16)
        path = tmp_path / "source" / filename
        path.parent.mkdir(parents=True, exist_ok=True)
        WRITERS[path.suffix](path, Acquisition(names, pixels, channels, pixel_size, options=options))
        return pixels

    return write_file
