from hypothesis import given
from hypothesis import strategies as st

from mishear.datamodules.batching import LoaderConfig, Shard, ShuffledBatches, scoring_batches
from mishear.run_files.training_state import Position

lengths = st.lists(st.floats(0.5, 30), min_size=4, max_size=60)


@given(lengths, st.integers(1, 9), st.none() | st.integers(0, 9))
def test_batches_hold_every_utterance_once_within_their_limits(seconds, size, seed):
    loader = LoaderConfig(size, batch_seconds=40)
    keys = scoring_batches(seconds, loader) if seed is None else ShuffledBatches(seconds, loader, seed)
    batches = [key.indices for key in keys]
    assert sorted(index for batch in batches for index in batch) == list(range(len(seconds)))
    for batch in batches:
        assert len(batch) <= size
        assert min(seconds[index] for index in batch) >= 0.44 * max(seconds[index] for index in batch)
        assert len(batch) * max(seconds[index] for index in batch) <= 40 * (1.0001 if seed is None else 1.17)


@given(lengths, st.integers(1, 9), st.integers(2, 4))
def test_processes_train_on_each_utterance_once_and_take_the_same_steps(seconds, size, processes):
    shares = [
        list(ShuffledBatches(seconds, LoaderConfig(size, 40), 0, Shard(rank, processes))) for rank in range(processes)
    ]
    assert sorted(index for share in shares for key in share for index in key.indices) == list(range(len(seconds)))
    for step in zip(*shares, strict=True):
        sizes = [len(key.indices) for key in step]
        assert 1 <= min(sizes) <= max(sizes) <= min(min(sizes), size) + 1


@given(lengths, st.integers(2, 6))
def test_processes_score_each_utterance_once_and_get_similar_audio(seconds, processes):
    shares = [scoring_batches(seconds, LoaderConfig(3), Shard(rank, processes)) for rank in range(processes)]
    indices = [[index for key in share for index in key.indices] for share in shares]
    assert sorted(index for own in indices for index in own) == list(range(len(seconds)))
    loads = [sum(seconds[index] for index in own) for own in indices]
    assert max(loads) - min(loads) <= max(seconds) + 1e-6


def test_an_epoch_goes_on_from_its_position_and_the_next_has_another_order():
    def epochs(start):
        sampler = ShuffledBatches([2.0] * 8, LoaderConfig(1), 0, start=start)
        first = [key.indices[0] for key in sampler]
        sampler.set_epoch(start.epoch + 1)
        return first, [key.indices[0] for key in sampler]

    (whole, following), (rest, resumed_following) = epochs(Position(2, 0)), epochs(Position(2, 3))
    assert sorted(whole) == sorted(following) == list(range(8))
    assert rest == whole[3:]
    assert resumed_following == following != whole
