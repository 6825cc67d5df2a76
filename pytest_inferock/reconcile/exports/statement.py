"""Several exports as one statement, in which nothing is counted twice."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from pathlib import Path

from msgspec import Struct

from pytest_inferock.core.errors import InputError
from pytest_inferock.core.names import Provider
from pytest_inferock.core.text import count
from pytest_inferock.reconcile.exports.billers import ALL_MODELS, OTHER_CHARGES, Day
from pytest_inferock.reconcile.exports.figures import MEDIA, Figures, Row, add_each
from pytest_inferock.reconcile.exports.files import Export
from pytest_inferock.reconcile.exports.formats import Format
from pytest_inferock.reconcile.exports.generations import Generations
from pytest_inferock.reconcile.exports.odd_rows import SET_ASIDE, OddRows
from pytest_inferock.reconcile.exports.record import NOT_AVAILABLE, Record
from pytest_inferock.reconcile.model import ExportFile

# Sets of a day's minutes are kept as bits.
_MINUTES = 24 * 60
_WHOLE_DAY = (1 << _MINUTES) - 1
_GENERATION_ID = re.compile(r"(?i)gen-[\w-]+")
_NOT_FINAL = "the provider's figures for that day were not yet complete"
_SPLIT_PAGES = "a day's rows may be spread over several pages; give all pages of a report in one file, in order"
_TOTAL = re.compile(r"(?i)^(?:grand |filtered |sub-?)?totals?:?$|^(?:sum|tax):?$|\stotal$")


class DayFigures(Struct):
    """One day of usage, or one day of costs."""

    models: dict[str, Figures]
    sources: list[str]
    saved_at: datetime
    whole_day: bool = True


@dataclass
class _Part:
    """What one file says of one day."""

    export: Export
    minutes: int = 0
    models: dict[str, Figures] = field(default_factory=dict)


class Statement:
    def __init__(self, paths: Iterable[Path], key_ids: Iterable[str] = ()) -> None:
        """`key_ids` are the keys that the exports were filtered to, if that is known."""
        self.files: list[ExportFile] = []
        self.notes: list[str] = []
        self.generations = Generations()
        # From each file's first day to its last: a day with no row had no usage.
        self.days: set[Day] = set()
        self._parts: defaultdict[tuple[str, Day], list[_Part]] = defaultdict(list)
        # Why a day of usage or of costs can support no claim.
        self._doubts: dict[tuple[str, Day], str] = {}
        exports = list({export.sha256: export for export in map(Export, paths)}.values())
        for export in exports:
            self._read(export)
        if all(export.has_more for export in exports):
            self.notes.append("The last page says has_more: fetch next_page too, and give every page.")
        # By kind, "usage" or "costs", and day.
        self.figures = {name: _merge(parts) for name, parts in self._parts.items() if any(p.models for p in parts)}
        unfinished = {metrics for export in exports for metrics in export.unfinished}
        keys = {f"api_key_id={key_id.lower()}" for key_id in key_ids}
        for (kind, day), stated in self.figures.items():
            for figures in stated.models.values():
                figures.scopes |= keys
            is_split = day.provider == "anthropic" and kind.removesuffix("s") in unfinished
            if doubt := _SPLIT_PAGES if is_split else self._doubts.get((kind, day)):
                stated.whole_day = False
                for figures in stated.models.values():
                    figures.doubt = doubt
        if both := self.figures.keys() & {("costs", day) for day in self.generations.days}:
            self.figures = {name: figures for name, figures in self.figures.items() if name not in both}
            self.notes.append("The daily totals were left out on days for which single generations are listed.")

    def _read(self, export: Export) -> None:
        reading = _Reading(export, self.generations)
        for form, record in export.records():
            reading.add(form, record)
        reading.odd.check(sum(reading.rows.values()) + reading.foreign + reading.copies)
        days = {day for dates in reading.dates.values() for day in dates}
        self.notes.extend(reading.odd.notes(days))
        doubted = reading.odd.days_in_doubt(days)
        for form in reading.forms:
            self._doubts.update({(form.kind, Day(form.provider, day)): SET_ASIDE for day in doubted})
            if form.kind == "calls" and doubted:
                self.generations.doubted |= {*doubted, None}
        for (kind, day), part in reading.parts.items():
            # A page of idle hours does not show whether it is of usage or of costs.
            if not reading.rows or any(form.kind == kind for form in reading.rows):
                self._parts[kind, day].append(part)
        for provider, dates in reading.dates.items():
            first = min(dates)
            self.days.update(Day(provider, first + timedelta(n)) for n in range((max(dates) - first).days + 1))
        name = export.path.name
        for form, rows in reading.rows.items():
            title = f"{form.title} ({'JSON' if export.is_json else 'CSV'})"
            self.files.append(
                ExportFile(name=name, format=title, provider=form.provider, rows=rows, sha256=export.sha256)
            )
        if not reading.rows:
            self.notes.append(f"{name} lists no usage.")
        if reading.copies:
            self.notes.append(f"{name} repeats {count(reading.copies, 'row')} exactly. Each was counted once.")
        if reading.foreign:
            self.notes.append(
                f"{name}: left out {count(reading.foreign, 'row')} of services other than the Gemini API."
            )


class _Reading:
    """One file's rows, summed by day and model."""

    def __init__(self, export: Export, generations: Generations) -> None:
        self._export = export
        self._generations = generations
        self._seen: dict[int, set[int]] = defaultdict(set)
        self.parts: defaultdict[tuple[str, Day], _Part] = defaultdict(lambda: _Part(export))
        self.dates: defaultdict[Provider, set[date]] = defaultdict(set)
        self.rows: defaultdict[Format, int] = defaultdict(int)
        self.copies = 0
        self.foreign = 0
        self.forms: set[Format] = set()
        self.odd = OddRows(export.path)

    def add(self, form: Format | None, record: Record) -> None:
        try:
            if form:
                self.forms.add(form)
            if form is None or record.damage:
                raise InputError(record.where + record.damage)
            self._add(form, record)
        except InputError as error:
            self.odd.add(form, record, error, doubts_its_day=not (form and self._doubt_call(form, record)))

    def _doubt_call(self, form: Format, record: Record) -> bool:
        """An odd row that names its call says nothing of the day's other calls. Returns whether it does name one."""
        call_id = record.text("generation_id", "id")
        if form.kind != "calls" or record.damage or not _GENERATION_ID.fullmatch(call_id):
            return False
        try:
            row = form.period(record)
        except InputError:
            row = Row(start=self._export.saved_at, is_dated=False)
        row.model, row.call_id, row.figures = ALL_MODELS, call_id, Figures(requests=1, doubt=SET_ASIDE)
        self._generations.add(Day(form.provider, row.start.date()), row, self._export.path.name)
        return True

    def _add(self, form: Format, record: Record) -> None:
        row = self._row(form, record)
        if row is None:
            return
        day, minutes = Day(form.provider, row.start.date()), _minutes(row, record)
        self.odd.saw_good_row()
        if row.figures and row.end and row.end > (self._export.refreshed_at or row.end):
            row.figures.doubt = _NOT_FINAL
        if row.is_dated:
            self.dates[form.provider].add(day.date)
        if row.figures is None:
            for kind in ("usage", "costs"):
                self.parts[kind, day].minutes |= minutes
        elif row.call_id:
            self.rows[form] += 1
            self._generations.add(day, row, self._export.path.name)
        elif not self._is_copy(form, record, row.figures):
            self.rows[form] += 1
            part = self.parts[form.kind, day]
            part.minutes |= minutes
            row.figures.has_media = bool(MEDIA.search(record.text(*form.subject)))
            add_each(part.models, {row.model: row.figures})

    def _row(self, form: Format, record: Record) -> Row | None:
        dated, subject = record.text(*form.dates), record.text(*form.subject)
        # "total" is also one of OpenAI's token types.
        if _TOTAL.search(dated) or (_TOTAL.search(subject) and not record.text("token_type")):
            return None
        if not dated and (not subject or any(map(_TOTAL.search, record.cells.values()))):
            return None
        if record.text(*form.figures):
            row = form.read(record)
            self.foreign += row is None
            return row
        if subject or any(record.cells.get(column, "").lower() in NOT_AVAILABLE for column in form.figures):
            raise InputError(f"{record.where} has no figures. If the file was cut short, download it again.")
        try:
            return form.period(record)
        except InputError:
            # A remark under the table.
            return None

    def _is_copy(self, form: Format, record: Record, figures: Figures) -> bool:
        """An export has one row for each group, so a group that comes again was pasted or fetched twice."""
        group = hash(tuple(value for name, value in record.cells.items() if name not in form.figures))
        content, earlier = hash(tuple(record.cells.values())), self._seen[group]
        if content in earlier:
            self.copies += 1
            return True
        if earlier and figures.tokens is None and not figures.credit_usd:
            figures.doubt = "rows of the cost export overlap, as if two exports had been pasted together"
        earlier.add(content)
        return False


def _minutes(row: Row, record: Record) -> int:
    if row.end is None:
        return _WHOLE_DAY
    midnight = datetime.combine(row.start.date(), time(), row.start.tzinfo)
    first, last = (round((moment - midnight) / timedelta(minutes=1)) for moment in (row.start, row.end))
    if not first <= last <= _MINUTES:
        raise InputError(
            f"{record.where} runs from {row.start:%Y-%m-%d %H:%M} to {row.end:%Y-%m-%d %H:%M} UTC, which is not "
            "within one UTC day. Export by day, hour or minute, starting at midnight UTC."
        )
    return (1 << last) - (1 << first)


def _merge(parts: list[_Part]) -> DayFigures:
    """Files that cover different hours add up. Of those that overlap, the fullest counts."""
    if any(part.models.keys() - {ALL_MODELS} for part in parts):
        parts = [part for part in parts if part.models.keys() != {ALL_MODELS}]
    models: dict[str, Figures] = {}
    used: dict[str, Export] = {}
    whole_day = True
    for model in sorted({model for part in parts for model in part.models}):
        listing = sorted((part for part in parts if model in part.models), key=lambda part: _fullness(part, model))
        taken = 0
        for part in reversed(listing):
            if not part.minutes & taken:
                taken |= part.minutes
                used[part.export.sha256] = part.export
                add_each(models, {model: part.models[model]})
        for part in parts:
            taken |= 0 if model in part.models else part.minutes
        whole_day &= taken == _WHOLE_DAY
    if ALL_MODELS in models and models.keys() - {ALL_MODELS, OTHER_CHARGES}:
        # Other rows name their models, so a row that names none is a fee and not the total.
        add_each(models, {OTHER_CHARGES: models.pop(ALL_MODELS)})
    names = sorted(export.path.name for export in used.values())
    return DayFigures(models, names, max(export.saved_at for export in used.values()), whole_day)


def _fullness(part: _Part, model: str) -> tuple[object, ...]:
    figures = part.models[model]
    total = figures.total
    # For the same tokens, a lower amount is the more exact or the corrected one.
    amount = 0 if total is None else -total.high if figures.tokens else total.low
    return part.minutes.bit_count(), sum((figures.tokens or {}).values()), amount, part.export.sha256
