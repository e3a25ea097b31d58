"""Reports how far a calibration has come."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

OnProgress = Callable[[str, int, int], object]
"""Takes the name of the phase, the work done and the total. The passes over the model share one total."""


def _duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    return f"{seconds:.0f} s" if seconds < 100 else f"{minutes} min" if minutes < 100 else f"{minutes / 60:.1f} h"


class _Display:
    """Rewrites one line on a terminal. Elsewhere it adds a line for each phase, and one every half minute."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._phase = ""
        self._width = 0
        self._started = self._shown = time.monotonic()

    def __call__(self, phase: str, done: int, total: int) -> None:
        now = time.monotonic()
        if done == 0:
            self._started = now
        if phase == self._phase and now - self._shown < (0.2 if self._is_terminal else 30):
            return
        self._phase, self._shown = phase, now
        line = f"{phase}: {100 * done // total}%" if total else phase
        if 0 < done < total and now - self._started > 2:
            line += f", {_duration((now - self._started) * (total - done) / done)} left"
        # Spaces erase the last line, since a console of Windows may not understand escape sequences.
        self._width = max(self._width, len(line))
        print(f"\r{line:{self._width}}" if self._is_terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._is_terminal and self._phase:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress_callback(progress: bool | OnProgress | None) -> Iterator[OnProgress]:
    if progress is True:
        with contextlib.closing(_Display()) as display:
            yield display
    else:
        yield progress or (lambda *_: None)
