"""The Param `window`."""

import difflib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from sparktf import _options as to
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.staging.selection import Series
from sparktf.windows.spacing import interval

_EXAMPLE = '{"by": ["store"], "order": "day", "length": 28, "horizon": 7}'


@dataclass(frozen=True)
class WindowSpec:
    series: Series
    length: int
    horizon: int
    stride: int

    @classmethod
    def of(cls, window: Mapping[str, Any]) -> "WindowSpec":
        """Fills in the defaults of a dict that `checked` has returned."""
        series = Series(tuple(window.get("by", ())), window["order"], window.get("every"))
        return cls(series, window["length"], window.get("horizon", 1), window.get("stride", 1))

    def __str__(self) -> str:
        """Shows every key, so that two spellings of one window look alike."""
        lengths = {"length": self.length, "horizon": self.horizon, "stride": self.stride}
        return json.dumps(asdict(self.series) | lengths)

    def check_input(self, feed: Feed) -> None:
        """Raises unless the first axis of a model's input is that of a window's rows."""
        if feed.shape[:1] in ((self.length,), (None,)) or self.length == 1:
            return
        raise SparkTFError(
            f"With `window`, {list(feed.columns)} give {self.length} steps, but {feed.name!r} "
            f"takes the shape {feed.shape}. Use Input(({self.length}, {len(feed.columns)})), and "
            "in the model Flatten() for a flat input, or x[:, -1] for a constant of a series."
        )


def checked(value: Any) -> dict[str, Any]:
    """Converts the Param's value to plain JSON data, and refuses what makes no sense."""
    if not isinstance(value, Mapping):
        raise ValueError(f"a dict such as {_EXAMPLE}")
    converters: dict[str, to.Converter] = {"by": _names, "order": to.text, "every": _distance}
    converters |= dict.fromkeys(["length", "horizon", "stride"], to.whole(1))
    for key in value:
        if key not in converters:
            close = difflib.get_close_matches(str(key), converters, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Its keys are {list(converters)}."
            raise SparkTFError(f"`window` has no key {key!r}. {hint}")
    window = {
        key: to.required(f'window["{key}"]', converters[key], each)
        for key, each in value.items()
        if each is not None
    }
    if absent := [key for key in ("order", "length") if key not in window]:
        raise SparkTFError(f"`window` needs the key {absent[0]!r}, as in {_EXAMPLE}.")
    if window["order"] in window.get("by", ()):
        raise SparkTFError(
            f'`window` has {window["order"]!r} in both "by" and "order", so each series would '
            'have one row. Take it out of "by".'
        )
    return window


def _names(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and all(isinstance(each, str) for each in names)):
        raise ValueError("a list of column names")
    return list(dict.fromkeys(map(str, names)))


def _distance(value: Any) -> float | str:
    try:
        if isinstance(value, str):
            interval(value)
            return re.sub(r"\s+", " ", value.strip())
        return to.whole(1)(value) if to.positive(value).is_integer() else float(value)
    except ValueError:
        raise ValueError(
            'a number above 0, or an interval such as "15 minutes", "1 day" or "3 months"'
        ) from None
