"""What a GPU-hour of each model costs, and a kWh."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...runtime.errors import UserError
from ...runtime.wording import listed
from .sheets import read_sheet
from .source import GpuUsage

_PRICE = re.compile(r"([A-Z]{0,3}[$€£¥₹]?) ?([0-9]{0,9}(?:[.,][0-9]{1,20})?)([Ee][+-]?0?[0-9])?\s?([$€£¥₹]|[A-Z]{3})?")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_SYMBOLS = {"$": "USD CAD AUD NZD SGD HKD TWD MXN BRL", "€": "EUR", "£": "GBP", "¥": "JPY CNY RMB", "₹": "INR"}
_CURRENCIES = " ".join([*_SYMBOLS.values(), "CHF SEK NOK DKK PLN CZK HUF RON RUB TRY ILS AED SAR ZAR KRW"]).split()
_UNIT_WORDS = re.compile(r"1|20\d\d|per|a|an|in|each|gpu|gpuh|h|hrs?|hours?|hourly|net|gross|(ex|in)cl|vat|credits?|su")
"""What may stand beside a currency in a price's unit."""
_UNIT_COLUMNS = ("currency", "ccy", "unit", "uom", "per", "period", "interval")
_OTHER_PERIOD = re.compile(
    r"(?:(?:\D*|#? ?[a-z].*\(\D*)(?:\bper |/ ?)|gpu[- ])?"
    r"(?:second|sec|minute|min|day|week|month|mo|quarter|year|yr|annum)s?(?: ?[()].*)?"
    r"|(?:# ?)?(?:(?:dai|week|month|quarter|year|annual)ly|annual)(?: prices?\b.*)?",
    re.IGNORECASE,
)
"""A remark such as `month`, `Prices per day` or `Monthly prices`. `1800/month` is only a second price."""
_TRAITS = {"form": r"sxm|pcie|nvl", "memory": r"\d+gb", "memory type": r"hbm\de?"}
_SPELLINGS = {
    r"\b(\d{1,3}) ?gi?b?\b": r"\1gb",
    r"\bsxm\d\b": "sxm",
    r"\bpci-e\b": "pcie",
    r"\b([gr]tx)(?=\d)": r"\1 ",
    r"^nvidia (?=\w)|\btensor core( gpu)?": "",
}


class ModelName(NamedTuple):
    """A GPU model as the driver or a shop writes it. With no words and no traits, it is every other model."""

    words: tuple[str, ...]
    traits: frozenset[tuple[str, str]]
    """Its form and memory, which shops write in any order."""

    def fits(self, model: ModelName) -> bool:
        """Words are whole and in a row, so `A10` does not fit an A100, nor `RTX 6000` an RTX PRO 6000."""
        runs = (model.words[at : at + len(self.words)] for at in range(len(model.words) + 1))
        return self.traits <= model.traits and self.words in runs

    def resembles(self, model: ModelName) -> bool:
        """It names the same chip, and no trait tells the two apart."""
        differs = any(dict(model.traits).get(kind, word) != word for kind, word in self.traits)
        return not differs and any(re.search(r"\d", word) for word in set(self.words) & set(model.words))


@lru_cache(maxsize=256)
def _model_name(text: str) -> ModelName:
    text = text.lower()[:200]
    for pattern, spelling in _SPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    words = re.findall(r"[^\W_]+", text)[:20]
    traits = {(kind, word) for word in words for kind, pattern in _TRAITS.items() if re.fullmatch(pattern, word)}
    words = [word for word in words if word not in dict(traits).values()]
    if "h100" in words and ("memory type", "hbm3") in traits and "form" not in dict(traits):
        traits.add(("form", "sxm"))  # the driver's name for it is `H100 80GB HBM3`
    return ModelName(tuple(words), frozenset(traits))


class Price(NamedTuple):
    """The price of a GPU-hour, and how the user named its model."""

    amount: float
    title: str


@dataclass(frozen=True)
class Prices:
    """Prices in one currency, which is empty if none was named."""

    per_gpu_hour: Mapping[ModelName, Price] = field(default_factory=dict)
    per_kwh: float | None = None
    currency: str = ""
    _found: dict[str, float] = field(default_factory=dict)

    def charged(self, usage: GpuUsage, model: str) -> GpuUsage:
        """The usage with its cost, if there are prices. Raises UserError if this model has none."""
        if not self.per_gpu_hour and self.per_kwh is None:
            return usage
        price = self.by_model([model]).get(model, 0.0)
        return usage._replace(cost=usage.gpu_hours * price + (usage.kwh or 0.0) * (self.per_kwh or 0.0))

    def by_model(self, models: Iterable[str]) -> dict[str, float]:
        """The price of a GPU-hour of each. Raises UserError."""
        priced = sorted(set(models)) if self.per_gpu_hour else []
        self._found.update({model: self._price(model) for model in priced if model not in self._found})
        return {model: self._found[model] for model in priced}

    def notes(self, models: Collection[str]) -> Iterator[str]:
        names = list(map(_model_name, models))
        unused = [price.title for name, price in self.per_gpu_hour.items() if not any(map(name.fits, names))]
        if unused and models:
            yield f"These prices match no GPU: {listed(unused)}. The models are {listed(sorted(models))}."

    def _price(self, model: str) -> float:
        """The entry that says the most about the model wins."""
        wanted = _model_name(model)
        sizes = {name: len(name.words) + len(name.traits) for name in self.per_gpu_hour if name.fits(wanted)}
        most = max(sizes.values(), default=0)
        alike = (price.title for name, price in self.per_gpu_hour.items() if name.resembles(wanted))
        if not most and (title := next(alike, "")):
            raise UserError(f"the price for {title} may be meant for {model!r}; give a price for that full name")
        amounts = {self.per_gpu_hour[name].amount for name, size in sizes.items() if size == most}
        if len(amounts) > 1:
            raise UserError(f"two prices fit {model!r} equally well; give one for its full name")
        if not amounts:
            raise UserError(f"{model!r} has no price; add one, or a price for all other models with --price PRICE")
        return amounts.pop()


def read_prices(path: Path | None, flags: Iterable[str], per_kwh: str) -> Prices:
    """From a file, and from flags written as `[MODEL=]PRICE`, which win. Raises UserError."""
    prices: dict[ModelName, Price] = {}
    currencies: dict[str, str] = {}  # where each was first named
    keys = dict.fromkeys(("model", "gpu", "name"), "model")
    rows = read_sheet(path, keys, "price", _UNIT_COLUMNS) if path else []
    if path and not rows:
        raise UserError(f"{path} has no prices")
    for place, cells, unit, remarks in rows:
        meant = (text for text in remarks if text in (*_CURRENCIES, *_SYMBOLS) or _OTHER_PERIOD.fullmatch(text[:200]))
        for text in (unit, *(cells.get(column, "") for column in _UNIT_COLUMNS), *meant):
            _check_unit(text, place, currencies)
        amount = _number(cells.get("price", ""), place, currencies)
        if "model" not in cells:
            raise UserError(f"{place}: the model is missing; write * for all other models")
        price = Price(amount, f"{cells['model']!r:.60} ({place})")
        if prices.setdefault(_model_name(cells["model"]), price).amount != amount:
            raise UserError(f"{place}: {cells['model']!r:.60} has another price above")
    for flag in flags:
        model, _, text = flag.rpartition("=")
        prices[_model_name(model)] = Price(_number(text, "--price", currencies), f"{model!r:.60} (--price)")
    kwh_amount = _number(per_kwh, "--price.kwh", currencies) if per_kwh else None
    return Prices(prices, kwh_amount, max(currencies, key=len, default=""))


def _check_unit(unit: str, place: str, currencies: dict[str, str]) -> None:
    for word in re.findall(r"[$€£¥₹¢]|[^\W_]+", unit):
        if word.upper() in (*_CURRENCIES, *_SYMBOLS):
            _add_currency(word.upper(), place, currencies)
        elif not _UNIT_WORDS.fullmatch(word.lower()):
            raise UserError(f"{place}: the unit {unit!r:.60} is not known; give the price of one GPU for one hour")


def _add_currency(currency: str, place: str, currencies: dict[str, str]) -> None:
    def codes(name: str) -> set[str]:
        """`US$` and `C$` are dollars whose code starts with those letters."""
        return {code for code in _SYMBOLS.get(name[-1], "").split() if code.startswith(name[:-1])} or {name}

    for other, other_place in currencies.items():
        if not codes(currency) & codes(other):
            raise UserError(
                f"{place} is in {currency}, but {other_place} is in {other}; give all prices in one currency"
            )
    currencies.setdefault(currency, place)


def _number(text: str, place: str, currencies: dict[str, str]) -> float:
    parts = _PRICE.fullmatch(text.strip())
    if not parts or not parts[2]:
        raise UserError(f"{place}: {text!r:.40} is not a price; write that of one hour like 2.50")
    if _THOUSANDS_OR_DECIMALS.fullmatch(parts[2]):
        raise UserError(f"{place}: {text!r} can mean two prices; write it without the comma, or with a point")
    for currency in filter(None, (parts[1], parts[4])):
        _add_currency(currency, place, currencies)
    return float(parts[2].replace(",", ".") + (parts[3] or ""))
