"""Tidies a web server's log for `window`: groups paths into routes, and sets crawlers aside."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from tidemill import Operator, Record, Setup

IDENTIFIER = re.compile(r"(?<=/)([0-9]+|[0-9a-f-]{32,36})(?=/|$)")


@dataclass
class Config:
    crawlers: str
    """A regular expression that finds a crawler's user agent."""


@dataclass
class Request:
    method: str
    url: str
    status: int
    seconds: float
    agent: str | None


class Routes(Operator):
    def __init__(self, config: Config, setup: Setup) -> None:
        self.crawler = re.compile(config.crawlers, re.IGNORECASE)
        self.hits = setup.output()
        self.crawled = setup.output("crawled")

    def on_record(self, record: Record[Request]) -> None:
        request = record.value
        if request.agent and self.crawler.search(request.agent):
            self.crawled.emit(request)
            return
        route = IDENTIFIER.sub(":id", urlsplit(request.url).path)
        hit = {"millis": round(request.seconds * 1000), "failed": int(request.status >= 500)}
        self.hits.emit(hit, key=f"{request.method} {route}")
