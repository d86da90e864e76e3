"""Decode in a thread of its own, so that a replay takes the longer of decoding and tracking, not their sum."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from queue import Queue, ShutDown


@contextmanager
def prefetch_items[Item](items: Iterable[Item], depth: int = 4) -> Iterator[Iterator[Item]]:
    """Yield an iterator over `items` that re-raises the producer's exception. The thread is joined on exit."""
    queue: Queue[Item] = Queue(depth)

    def produce_items() -> None:
        try:
            for item in items:
                queue.put(item)
        finally:
            queue.shutdown()

    def consume_items() -> Iterator[Item]:
        with suppress(ShutDown):
            while True:
                yield queue.get()
        producer.result()

    with ThreadPoolExecutor(1, "prefetch") as pool:
        producer = pool.submit(produce_items)
        try:
            yield consume_items()
        finally:
            queue.shutdown(immediate=True)
