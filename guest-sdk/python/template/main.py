"""Groups each user's clicks into visits, and reports a visit once its user has gone quiet."""

from dataclasses import dataclass

from tidemill import Duration, Fired, Operator, Record, Setup, Ttl


@dataclass
class Config:
    gap: Duration


@dataclass
class Click:
    page: str


@dataclass
class Visit:
    pages: list[str]
    ends: int


class Visits(Operator):
    def __init__(self, config: Config, setup: Setup) -> None:
        self.gap = config.gap
        self.visit = setup.value("visit", Visit, ttl=Ttl("7d"))
        # A user who stays away for 30 days is forgotten, and counts as new.
        self.earlier = setup.value("earlier-visits", int, ttl=Ttl("30d"))
        self.quiet = setup.timer("quiet")
        self.reports = setup.output()

    def on_record(self, click: Record[Click]) -> None:
        visit = self.visit.get() or Visit(pages=[], ends=click.time)
        self.quiet.cancel(visit.ends)
        visit.pages.append(click.value.page)
        visit.ends = max(visit.ends, click.time + self.gap)
        self.quiet.set(visit.ends)
        self.visit.put(visit)

    def on_timer(self, fired: Fired) -> None:
        if visit := self.visit.take():
            number = self.earlier.get(0) + 1
            self.earlier.put(number)
            self.reports.emit({"user": fired.key, "visit": number, "pages": visit.pages})
