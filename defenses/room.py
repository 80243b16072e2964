"""A loudspeaker and a microphone in a room: a simulated one, or one whose impulse response the user has."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from torch import Tensor

from mishear.core.audio import convolve
from mishear.core.errors import check_number
from mishear.core.signals import SAMPLE_RATE
from mishear.defenses.recordings import FromRecordings
from mishear.defenses.transform import Transform

_ROOMS = 32  # for each seed, so an attacker's rooms are never those of the evaluation
_SMALLEST, _LARGEST = (3.0, 3.0, 2.4), (7.0, 6.0, 3.2)  # metres
_WALL_GAP = 0.5  # the least distance of the loudspeaker and the microphone from a wall, in metres
_EARLY_SAMPLES = SAMPLE_RATE // 40  # after the direct sound. In rooms this small, reflections have then become dense
_EARLY_ORDER = 10  # no path that arrives so early meets more walls
_DECAY = 6 * np.log(10)  # the natural logarithm of 60 dB
_ONSET = 0.5  # of a response's peak. A reflection can be louder than the direct sound, but seldom twice as loud
_NORM_FLOOR = 1e-12  # keeps silence finite


@dataclass(frozen=True)
class Room(Transform):
    """Plays the clip in a random room whose reverberation time (RT60) is `setting` seconds, and keeps its level."""

    name = "room"
    is_random = True
    family, wording, axis = "room", "RT60 {:g} s", "RT60 (s)"
    ladder = (0.3, 0.6, 1, 2)
    setting: float = 0.3

    def __post_init__(self) -> None:
        check_number("room's RT60 in seconds", self.setting, at_least=0.15, at_most=2)

    def apply(self, clip: Tensor) -> Tensor:
        response, delay = _impulse_response(self.setting, self.seed, self._one_of(_ROOMS, clip))
        return _played(clip, clip.new_tensor(response), delay)


@dataclass(frozen=True)
class Impulse(FromRecordings):
    """Plays the clip through one of the user's impulse responses, and keeps its level and its timing."""

    name, family, wording = "impulse", "impulse response", "as recorded"
    takes_setting = False

    def apply(self, clip: Tensor) -> Tensor:
        response = self._recording_for(clip)
        is_loud = response.abs() >= _ONSET * response.abs().max()
        return _played(clip, response.to(clip), int(is_loud.byte().argmax()))


def _played(clip: Tensor, response: Tensor, delay: int) -> Tensor:
    heard = convolve(clip, response[: delay + len(clip)], delay)
    return heard * clip.norm() / (heard.norm() + _NORM_FLOOR)


@lru_cache(maxsize=32 * _ROOMS)
def _impulse_response(rt60: float, seed: int, number: int) -> tuple[np.ndarray, int]:
    """Return a room's impulse response, and the sample at which the direct sound arrives.

    The early reflections come from image sources, and the rest is noise that decays. Images alone would need
    gigabytes for a long RT60, and ring for longer than asked, since bare parallel walls scatter nothing.
    """
    import pyroomacoustics as acoustics

    rng = np.random.default_rng([seed, number])
    size = rng.uniform(_SMALLEST, _LARGEST)
    speaker, microphone = rng.uniform(_WALL_GAP, size - _WALL_GAP, (2, 3))
    speed, volume = acoustics.constants.get("c"), size.prod()
    free_path = 2 / (1 / size).sum()  # the mean distance between two reflections
    walls = acoustics.Material(1 - np.exp(-_DECAY * free_path / (speed * rt60)))  # Eyring's formula
    room = acoustics.ShoeBox(size, SAMPLE_RATE, materials=walls, max_order=_EARLY_ORDER)
    room.add_source(speaker).add_microphone(microphone).compute_rir()
    flight = round(np.linalg.norm(speaker - microphone) / speed * SAMPLE_RATE)
    delay = flight + acoustics.constants.get("frac_delay_length") // 2
    seconds = np.arange(flight + _EARLY_SAMPLES, flight + round(rt60 * SAMPLE_RATE)) / SAMPLE_RATE
    # There is one image for each volume of the room, and its power falls with the square of its distance.
    power = 4 * np.pi * speed / volume / SAMPLE_RATE * np.exp(-_DECAY * seconds / rt60)
    early = room.rir[0][0][: delay + _EARLY_SAMPLES]
    return np.concatenate([early, np.sqrt(power) * rng.standard_normal(len(power))]).astype(np.float32), delay
