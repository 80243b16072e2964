"""A loudspeaker and a microphone in a simulated shoebox room."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from mishear.core.audio import convolve
from mishear.core.errors import check_number
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.transform import Transform

_ROOMS = 32  # for each seed, so an attacker's rooms are never those of the evaluation
_SMALLEST, _LARGEST = (3.0, 3.0, 2.4), (7.0, 6.0, 3.2)  # metres
_WALL_GAP = 0.5  # the least distance of the loudspeaker and the microphone from a wall, in metres
_NORM_FLOOR = 1e-12  # keeps silence finite


@dataclass(frozen=True)
class Room(Transform):
    """Plays the clip in a random room whose reverberation time (RT60) is `setting` seconds, and keeps its level."""

    name = "room"
    is_random = True
    setting: float = 0.3

    def __post_init__(self) -> None:
        check_number("room's RT60 in seconds", self.setting, at_least=0.15, at_most=1)

    def apply(self, clip: Tensor) -> Tensor:
        number = int(torch.randint(_ROOMS, (), generator=self._generator(clip)))
        response, delay = _impulse_response(self.setting, self.seed, number)
        heard = convolve(clip, clip.new_tensor(response), delay)
        return heard * clip.norm() / (heard.norm() + _NORM_FLOOR)


@lru_cache(maxsize=32 * _ROOMS)
def _impulse_response(rt60: float, seed: int, number: int) -> tuple[np.ndarray, int]:
    """Return a room's impulse response, and the sample at which the direct sound arrives."""
    import pyroomacoustics as acoustics

    rng = np.random.default_rng([seed, number])
    size = rng.uniform(_SMALLEST, _LARGEST)
    speaker, microphone = rng.uniform(_WALL_GAP, size - _WALL_GAP, (2, 3))
    absorption, order = acoustics.inverse_sabine(rt60, size)
    room = acoustics.ShoeBox(size, SAMPLE_RATE, materials=acoustics.Material(absorption), max_order=order)
    room.add_source(speaker).add_microphone(microphone).compute_rir()
    flight = np.linalg.norm(speaker - microphone) / room.c * SAMPLE_RATE
    return room.rir[0][0], round(flight) + acoustics.constants.get("frac_delay_length") // 2
