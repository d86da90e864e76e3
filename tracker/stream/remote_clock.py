"""The offset to a publisher's clock on another host."""

MAX_DRIFT = 2e-4  # relative frequency error between two monotonic clocks
WARM_UP_NS = 300_000_000
WARM_UP_SAMPLE_COUNT = 5
RESET_TIMEOUT_NS = 60_000_000_000


class RemoteClock:
    """A minimum filter on one-way delay. The minimum counts as zero, so a constant link delay is unobservable."""

    def __init__(self) -> None:
        self._sample_count = self._first_ns = self._last_ns = 0
        self._offset_ns = 0.0

    def add_sample(self, t_publish_ns: int, now_ns: int) -> None:
        offset_ns = now_ns - t_publish_ns
        if self._sample_count == 0 or now_ns - self._last_ns > RESET_TIMEOUT_NS:
            self._sample_count, self._first_ns, self._offset_ns = 0, now_ns, offset_ns
        self._offset_ns = min(offset_ns, self._offset_ns + MAX_DRIFT * max(now_ns - self._last_ns, 0))
        self._sample_count, self._last_ns = self._sample_count + 1, now_ns

    @property
    def offset_ns(self) -> float | None:
        """None during the warm-up, when every sample may still come from a backlog."""
        warm = self._sample_count >= WARM_UP_SAMPLE_COUNT and self._last_ns - self._first_ns >= WARM_UP_NS
        return self._offset_ns if warm else None
