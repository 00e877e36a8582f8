"""Fixed-size blocks of device memory, for the templates and crops that tracks keep."""

from collections import Counter

from edge_tracker.backends.cuda_device import CudaDevice

_SLOTS_PER_CHUNK = 16
_ALIGNMENT = 256


class Slot:
    """Returns to its pool with its last reference. One stream orders its old and new users."""

    __slots__ = ("_free_addresses", "address")

    def __init__(self, free_addresses: list[int]) -> None:
        self.address, self._free_addresses = free_addresses.pop(), free_addresses

    def __del__(self) -> None:
        self._free_addresses.append(self.address)


class SlotPool:
    """Grows by chunks, and frees the unused chunks beyond about `spare_count` slots."""

    def __init__(self, device: CudaDevice, byte_count: int, spare_count: int) -> None:
        self._device, self._stride = device, -(-byte_count // _ALIGNMENT) * _ALIGNMENT
        self._spare_count = self._max_free_count = spare_count
        self._free_addresses: list[int] = []
        # The chunk of each slot.
        self._chunks: dict[int, int] = {}
        self._add_chunk()

    def allocate(self) -> Slot:
        if not self._free_addresses:
            self._add_chunk()
        return Slot(self._free_addresses)

    def trim(self) -> None:
        if len(self._free_addresses) <= self._max_free_count:
            return
        # Popped one by one, as a finaliser may append meanwhile.
        addresses = [self._free_addresses.pop() for _ in range(len(self._free_addresses))]
        counts = Counter(self._chunks[address] for address in addresses)
        unused = set([chunk for chunk, count in counts.items() if count == _SLOTS_PER_CHUNK][1:])
        self._free_addresses.extend(x for x in addresses if self._chunks[x] not in unused)
        self._chunks = {x: chunk for x, chunk in self._chunks.items() if chunk not in unused}
        for chunk in unused:
            self._device.free(chunk)
        # Fragments cannot be freed, so they must not trigger a scan in every frame.
        self._max_free_count = len(self._free_addresses) + self._spare_count

    def _add_chunk(self) -> None:
        chunk = self._device.allocate(_SLOTS_PER_CHUNK * self._stride)
        addresses = range(chunk, chunk + _SLOTS_PER_CHUNK * self._stride, self._stride)
        self._chunks.update(dict.fromkeys(addresses, chunk))
        self._free_addresses.extend(addresses)
        self._max_free_count = self._spare_count
