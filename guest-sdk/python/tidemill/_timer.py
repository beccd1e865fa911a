"""A named family of timers."""

from ._host import TimerHandle
from ._time import Clock, checked_time


class Timer:
    """There is at most one timer of a family for each key and time."""

    def __init__(self, handle: TimerHandle, name: str, clock: Clock) -> None:
        self._handle, self.name, self.clock = handle, name, clock

    def set(self, time: int) -> None:
        """A time that the clock has reached fires straight after the current item."""
        self._handle.set(checked_time(time))

    def cancel(self, time: int) -> None:
        """Does nothing if that timer is not set."""
        self._handle.cancel(checked_time(time))
