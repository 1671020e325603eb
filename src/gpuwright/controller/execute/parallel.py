"""Runs one function for many hosts at once."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from gpuwright.shared.errors import GpuwrightError, InputError

K = TypeVar("K")
V = TypeVar("V")

WIDTH = 50


def each(keys: Iterable[K], work: Callable[[K], V], width: int = WIDTH) -> dict[K, V | GpuwrightError]:
    """Return the result or the error for each key, in the keys' order. One failure does not stop the rest."""
    keys = list(keys)
    pending, results, bugs = iter(keys), dict[K, V | GpuwrightError](), list[BaseException]()

    def worker() -> None:
        for key in pending:
            try:
                results[key] = work(key)
            except GpuwrightError as error:
                results[key] = error
            except BaseException as bug:
                bugs.append(bug)

    # Daemon threads, unlike a pool's, do not keep the process alive after Ctrl-C.
    threads = [threading.Thread(target=worker, daemon=True) for _ in range(min(width, len(keys)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        keys.clear()  # The workers take no further key.
        raise
    if bugs:
        raise bugs[0]
    return {key: results[key] for key in keys}


def all_of(keys: Iterable[K], work: Callable[[K], V], width: int = WIDTH) -> dict[K, V]:
    """Return the result for each key, as :func:`each` does, or raise one error with every failure."""
    results = each(keys, work, width)
    raise_together([result for result in results.values() if isinstance(result, GpuwrightError)])
    return {key: result for key, result in results.items() if not isinstance(result, GpuwrightError)}


def raise_together(errors: list[GpuwrightError]) -> None:
    if errors:
        kind = InputError if all(isinstance(error, InputError) for error in errors) else GpuwrightError
        raise kind("\n".join(dict.fromkeys(map(str, errors))))
