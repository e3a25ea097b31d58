"""Runs a conversion on a Dask cluster. The calling process plans and commits, and a task writes each shard."""

import contextlib
import os
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from tensorferry import _core
from tensorferry._arguments import progress_callback
from tensorferry._errors import warn
from tensorferry._origin import ArchiveOrigin, anchored, names_a_folder

_Outcome = tuple[list[str], dict[str, tuple[float, float, float]]]
_PATH_OPTIONS = {name for name, placeholder in _core.convert_placeholders().items() if placeholder in ("FILE", "PATH")}
_MOST_PLANS = 4

# A worker caches the plan of each job, since planning opens every file of the source.
_plans: dict[str, _core.DividedConversion] = {}
_planning = threading.Lock()


@dataclass(frozen=True)
class _Job:
    """What a worker needs to plan the job. It stays pickled until a task runs, since unpickling opens the source."""

    name: str
    # Hidden from repr, since Dask logs a failed task's arguments, and these may include a signed URL.
    pickled: bytes = field(repr=False)

    def plan(self) -> _core.DividedConversion:
        with _planning:
            if self.name not in _plans:
                origin, destination, keywords, make_options = pickle.loads(self.pickled)
                options = make_options(origin.opened, **keywords)
                _plans[self.name] = _core.DividedConversion(origin.opened, destination, options, False)
                # A job whose calling process was killed never removes its plan, so only the newest plans are kept.
                for name in list(_plans)[:-_MOST_PLANS]:
                    del _plans[name]
            return _plans[self.name]


def _write_shard(index: int, job: _Job) -> _Outcome:
    return job.plan().write(index)


def _forget(name: str) -> None:
    _plans.pop(name, None)


def _portable(name: str, value: Any) -> Any:
    if name in _PATH_OPTIONS and isinstance(value, str | os.PathLike) and os.fspath(value):
        return anchored(value)
    return list(value) if isinstance(value, Iterator) or type(value).__name__.startswith("dict_") else value


def _threads_per_task(client: Any, tasks: int) -> int:
    """Dask runs one task on each of its threads, so a task gets several threads only if there are few tasks."""
    return max(sum(map(int, client.nthreads().values())) // max(tasks, 1), 1)


def _run(client: Any, job: _Job, sizes: dict[int, int], on_done: Callable[[int], None]) -> list[_Outcome]:
    """Writes the shards on the cluster, largest first. Dask itself runs a task again if its worker dies."""
    indexes = sorted(sizes, key=lambda index: -sizes[index])
    keys = [f"tensorferry-{job.name}-{index}" for index in indexes]
    futures = client.map(_write_shard, indexes, key=keys, job=job)
    outcomes: dict[int, _Outcome] = {}
    try:
        index_of = dict(zip(keys, indexes, strict=True))
        for future in import_module("distributed").as_completed(futures, loop=client.loop):
            outcomes[index_of[future.key]] = future.result()
            on_done(sizes[index_of[future.key]])
            future.release()  # Otherwise Dask would run the finished task again if its worker died.
    finally:
        with contextlib.suppress(Exception):  # The cluster may be what has failed.
            client.cancel(futures)
            client.run(_forget, job.name, on_error="ignore")
    return [outcomes[index] for index in sorted(outcomes)]


def convert(client: Any, origin: ArchiveOrigin, dst: Any, keywords: dict[str, Any], make_options: Any) -> Any:
    """Runs the conversion as its leader, and returns the report as the tuple that the extension would give."""
    if not hasattr(client, "nthreads") or getattr(client, "asynchronous", False):
        raise TypeError(f"client must be a synchronous distributed.Client, not {type(client).__name__}")
    if dst is None or not origin.by_path:
        raise ValueError("with client, src is a path or a URL and dst is a path, so that the workers can reach them")
    given = os.fsdecode(dst)
    destination = anchored(given) + "/" * names_a_folder(given) if given not in ("", "-") else given
    keywords = {name: _portable(name, value) for name, value in keywords.items()}
    options = make_options(origin.opened, **keywords)
    conversion = _core.DividedConversion(origin.opened, destination, options, True)
    try:
        parts = conversion.begin()
        sizes = {index: nbytes for index, nbytes, finished in parts if keywords.get("report") or not finished}
        total = sum(nbytes for _, nbytes, _ in parts)
        done = total - sum(sizes.values())
        keywords |= {"progress": None, "threads": keywords.get("threads") or _threads_per_task(client, len(sizes))}
        if fit := conversion.fit():
            keywords["tensor_type"] = fit[2]  # With every type set, the workers measure nothing.
        job = _Job(uuid.uuid4().hex, import_module("cloudpickle").dumps((origin, destination, keywords, make_options)))
        with progress_callback(options.progress) as on_progress:

            def advance(nbytes: int) -> None:
                nonlocal done
                done += nbytes
                if on_progress:
                    on_progress(done, total)

            advance(0)
            outcomes = _run(client, job, sizes, advance)
        for message in (message for messages, _ in outcomes for message in messages):
            warn(message)
        format_name, tensors, files, bits_per_weight, fallbacks, _, quantize, members, fit = conversion.commit()
    finally:
        conversion.abandon()
    folder = os.path.dirname(given)
    files = {os.path.join(folder, os.path.basename(path)): size for path, size in files.items()}
    errors = {name: error for _, errors in outcomes for name, error in errors.items()}
    return format_name, tensors, files, bits_per_weight, fallbacks, errors, quantize, members, fit
