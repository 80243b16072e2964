"""Sums and means that add up over processes and survive a checkpoint, which Lightning's own logging does not."""

from torch import Tensor

from mishear.lightning_modules.ranks import Ranks

Sums = dict[str, tuple[float, float]]  # a total and its weight, which is 0 for a plain sum


class Tally:
    def __init__(self, sums: Sums | None = None) -> None:
        self.sums = dict(sums or {})

    def add(self, name: str, total: float, weight: float = 0) -> None:
        earlier_total, earlier_weight = self.sums.get(name, (0.0, 0.0))
        self.sums[name] = earlier_total + total, earlier_weight + weight

    def add_to_mean(self, name: str, values: Tensor) -> None:
        if len(finite := values.detach()[values.isfinite()]):
            self.add(name, float(finite.sum()), len(finite))

    def absorb(self, sums: Sums) -> None:
        for name, (total, weight) in sums.items():
            self.add(name, total, weight)

    def over(self, ranks: Ranks) -> "Tally":
        whole = Tally()
        for sums in ranks.gathered(self.sums):
            whole.absorb(sums)
        return whole

    @property
    def values(self) -> dict[str, float]:
        return {name: total / (weight or 1) for name, (total, weight) in self.sums.items()}
