"""Channel names, roles and display colors."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..errors import SettingError, build_unknown_choice_error
from ..settings import Settings
from .channel_names import find_nuclear_candidates, is_body_stain, is_transmitted_light
from .frame import Layout

COLORS = {
    "blue": (0.05, 0.2, 1.0), "green": (0.0, 0.8, 0.1), "red": (1.0, 0.05, 0.1), "yellow": (0.6, 0.6, 0.0),
    "magenta": (0.6, 0.0, 0.6), "cyan": (0.0, 0.6, 0.6), "grey": (1.0, 1.0, 1.0),
}  # fmt: skip
"""RGB values from 0 to 1. Secondary colors are dimmer, because channels are blended additively."""


class ChannelSettings(Settings):
    """The ``[channels]`` table of a recipe. Roles refer to the names after renaming."""

    names: tuple[str, ...] | None = None
    """Names for all channels in their stored order. They replace the names in the plate's metadata."""
    rename: dict[str, str] = {}  # noqa: RUF012  (pydantic copies defaults)
    """New names, by old name."""
    ignore: tuple[str, ...] = ()
    """Channels to exclude from all steps, such as an unstained one."""
    nuclear: str | None = None
    """The nuclear stain. By default it is detected from the channel names."""
    body: tuple[str, ...] | None = None
    """The cell body stains. By default those with a recognized name, or else all non-nuclear stains."""
    transmitted: tuple[str, ...] | None = None
    """Transmitted-light channels, which are measured only if a step's setting names them."""

    def map_names(self, stored: Sequence[str]) -> dict[str, str]:
        """Map each stored channel name to its new name, omitting the ignored channels."""
        for old in self.rename:
            if old not in stored:
                raise build_unknown_choice_error("channel", old, stored)
        names = {old: self.rename.get(old, old) for old in stored}
        for name, count in Counter(names.values()).items():
            if count > 1:
                raise SettingError(
                    f"channels.rename results in {count} channels named {name!r}. Use distinct names."
                )
        for name in self.ignore:
            if name not in names.values():
                raise build_unknown_choice_error("channel", name, names.values())
        if stored and set(self.ignore) == set(names.values()):
            raise SettingError("channels.ignore lists every channel. Remove at least one from it.")
        return {old: new for old, new in names.items() if new not in self.ignore}

    def build_layout(self, names: Sequence[str]) -> Layout:
        """Build a layout by assigning roles to the renamed channels. The order of `names` has no effect."""
        base_layout = Layout(tuple(sorted(names, key=lambda name: (name.casefold(), name))))
        if self.transmitted is None:
            assigned = {self.nuclear, *(self.body or ())}
            transmitted = tuple(
                n for n in base_layout.channels if is_transmitted_light(n) and n not in assigned
            )
        else:
            transmitted = base_layout.select_channels(self.transmitted)
        stains = [name for name in base_layout.channels if name not in transmitted]
        if self.nuclear is None:
            candidates = find_nuclear_candidates(stains)
            candidates = tuple(name for name in candidates if name not in (self.body or ())) or candidates
        else:
            candidates = base_layout.select_channels([self.nuclear])
        nuclear = next(iter(candidates), None)
        if self.body is None:
            others = tuple(name for name in stains if name != nuclear)
            body = tuple(name for name in others if is_body_stain(name)) or others
        else:
            body = base_layout.select_channels(self.body)
        ambiguous = candidates if len(candidates) > 1 else ()
        return Layout(base_layout.channels, nuclear, body, transmitted, nuclear_candidates=ambiguous)


def add_channels(layout: Layout, added: Sequence[str], *, generated: bool = False) -> Layout:
    """Return `layout` with additional channels, which take any unassigned role that their names match."""
    if not added:
        return layout
    if duplicates := set(added) & set(layout.channels):
        raise SettingError(
            f"A corrector adds the channel {min(duplicates)!r}, which already exists. Rename one of them."
        )
    settings = ChannelSettings(
        nuclear=layout.nuclear, body=layout.body or None, transmitted=layout.transmitted
    )
    roles = settings.build_layout([*layout.channels, *added])
    generated_names = roles.select_channels([*layout.generated, *(added if generated else ())])
    return replace(
        layout,
        channels=roles.channels,
        nuclear=roles.nuclear,
        body=roles.body,
        generated=generated_names,
        nuclear_candidates=layout.nuclear_candidates or roles.nuclear_candidates,
    )


def assign_channel_colors(names: Sequence[str], roles: ChannelSettings | None = None) -> dict[str, str]:
    """Assign a key of `COLORS` to each channel.

    The nuclear stain is blue. Transmitted light and a single channel are gray. The remaining channels cycle
    through the other colors.
    """
    if len(names) == 1:
        return {names[0]: "grey"}
    layout = (roles or ChannelSettings()).build_layout(names)
    role_colors = {layout.nuclear: "blue"} | dict.fromkeys(layout.transmitted, "grey")
    others = itertools.cycle(color for color in COLORS if color not in ("blue", "grey"))
    return {name: role_colors.get(name) or next(others) for name in names}
