"""What a GPU-hour of each model costs, and a kWh."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...runtime.errors import UserError
from .counters import GpuUsage
from .sheets import read_sheet

_PRICE = re.compile(
    r"(?:[A-Z]{0,3}[$€£¥₹]?) ?([0-9]{0,9}(?:[.,][0-9]{1,20})?)([Ee][+-]?0?[0-9])?\s?(?:[$€£¥₹]|[A-Z]{3})?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
ModelWords = tuple[str, ...]


@dataclass(frozen=True)
class Prices:
    """Prices in one currency, whichever it is."""

    per_gpu_hour: Mapping[ModelWords, float] = field(default_factory=dict)
    """By the words that a model's name must have, in a row."""
    per_kwh: float | None = None

    def charged(self, usage: GpuUsage, model: str) -> GpuUsage:
        """The usage with its cost, if there are prices. Raises UserError if this model has none."""
        if not self.per_gpu_hour and self.per_kwh is None:
            return usage
        return usage._replace(cost=usage.gpu_hours * self._price(model) + (usage.kwh or 0.0) * (self.per_kwh or 0.0))

    def _price(self, model: str) -> float:
        """The entry with the most words wins. Words are whole, so `A10` does not price an A100."""
        name = _words(model)
        runs = {name[start:end] for end in range(len(name) + 1) for start in range(end + 1)}
        matches = {words: self.per_gpu_hour[words] for words in runs if words in self.per_gpu_hour}
        most = max(map(len, matches), default=0)
        prices = {price for words, price in matches.items() if len(words) == most}
        if len(prices) > 1:
            raise UserError(f"two prices fit {model!r} equally well; give one for its full name")
        if self.per_gpu_hour and not prices:
            raise UserError(f"{model!r} has no price; add one, or a price for all other models with --price PRICE")
        return min(prices, default=0.0)


def read_prices(path: Path | None, flags: Iterable[str], per_kwh: str) -> Prices:
    """From a file, and from flags written as `[MODEL=]PRICE`, which win. Raises UserError."""
    prices: dict[ModelWords, float] = {}
    rows = read_sheet(path, dict.fromkeys(("model", "gpu", "name"), "model"), "price") if path else []
    if path and not rows:
        raise UserError(f"{path} has no prices")
    for place, cells in rows:
        price = _number(cells.get("price", ""), place)
        if "model" not in cells:
            raise UserError(f"{place}: the model is missing; write * for all other models")
        if prices.setdefault(_words(cells["model"]), price) != price:
            raise UserError(f"{place}: {cells['model']!r:.60} has another price above")
    for flag in flags:
        model, _, text = flag.rpartition("=")
        prices[_words(model)] = _number(text, "--price")
    return Prices(prices, _number(per_kwh, "--price.kwh") if per_kwh else None)


def _words(model: str) -> ModelWords:
    return tuple(re.findall(r"[^\W_]+", model.lower())[:20])


def _number(text: str, place: str) -> float:
    parts = _PRICE.fullmatch(text.strip())
    if not parts or not parts[1]:
        raise UserError(f"{place}: {text!r:.40} is not a price; write it like 2.50")
    if _THOUSANDS_OR_DECIMALS.fullmatch(parts[1]):
        raise UserError(f"{place}: {text!r} can mean two prices; write it without the comma, or with a point")
    return float(parts[1].replace(",", ".") + (parts[2] or ""))
