"""The DataModule that turns any corpus of single speakers into batches."""

import copy
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from mishear.core.batch import Batch
from mishear.core.errors import InputError, check_number
from mishear.core.settings import validated
from mishear.core.signatures import Signatures
from mishear.datamodules.augmentation import AugmentationConfig
from mishear.datamodules.batching import ALONE, EpochSampler, FixedBatches, LoaderConfig, Shard, ShuffledBatches
from mishear.datamodules.catalog import Data, open_corpus
from mishear.datamodules.corpus import Corpus, Split, Utterance, check_apart, file_of
from mishear.datamodules.earlier_reading import as_listed_earlier
from mishear.datamodules.screening import Screened, TextCheck, screen
from mishear.datamodules.skipping import Skipping, SkippingLoader
from mishear.datamodules.speech_set import SpeechSet
from mishear.datamodules.workers import workers_beside_a_gpu
from mishear.run_files.facts import LeftOut
from mishear.run_files.folder import began_in_version
from mishear.run_files.roster import Roster, ids_among, signatures_of
from mishear.run_files.training_state import START, Position

log = logging.getLogger(__name__)


class SpeechDataModule(LightningDataModule):
    """Serves a corpus as `Batch`es of mono audio at 16 kHz, after checking every utterance that it will use.

    A batch holds clips of similar length. It has `audio`, float32 of shape (batch, time) in [-1, 1] and padded with
    zeros; `lengths` in samples, of shape (batch,); `ids`; and `texts`, a tuple of one text for each clip.

    Under DDP each process gets its own share, and each utterance is served once an epoch. In validation and test, a
    process that is left without an utterance gets one batch of none.

    Args:
        data: A path or name as `--data` takes it, a Hugging Face `Dataset` or `DatasetDict`, or a sequence of
            (audio, text). There, audio is a path, floats of shape (samples,) at 16 kHz, or (samples, sample_rate).
        loader: How utterances are batched.
        augmentation: Random changes to the training audio.
        validation: Data to validate on, in place of the validation split or of a part held out of training.
            `Trainer.fit` refuses it if it holds a recording of the training set.
        batch_size: The most utterances in a batch on each device. It overrides that of `loader`.
        test_split: The split that the test loader serves.
        limit: The most utterances of each split, evenly spaced.
        max_seconds: Longer clips are left out, before `limit` applies.
        text_checks: The recognisers that must be able to spell each text. By default they are the
            `text_checks` of the LightningModule, if it has any.
        skip_bad: Leave out and count what cannot be used, at the start or later, in place of stopping.
        seed: Fixes the order and the augmentation.
    """

    def __init__(
        self,
        data: Data,
        loader: LoaderConfig | Mapping[str, Any] | None = None,
        augmentation: AugmentationConfig | None = None,
        *,
        validation: Data | None = None,
        batch_size: int | None = None,
        test_split: Split = "test",
        limit: int | None = None,
        max_seconds: float | None = None,
        text_checks: Sequence[TextCheck] = (),
        skip_bad: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if limit is not None:
            check_number("limit", limit, at_least=1)
        if max_seconds is not None:
            check_number("max_seconds", max_seconds, above=0)
        self._data, self._validation = data, validation
        self.loader = validated(LoaderConfig, loader or {})
        if batch_size is not None:
            self.loader = replace(self.loader, batch_size=batch_size)
        self.augmentation = augmentation and validated(AugmentationConfig, augmentation)
        self.test_split = test_split
        self.limit = limit
        self.max_seconds = max_seconds
        self.text_checks = text_checks
        self.skip_bad = skip_bad
        self.seed = seed
        self.start = START
        self.finished_ids: Collection[str] = ()  # of the test split, in a run that resumes
        self.left_out: list[LeftOut] = []  # of the splits that were read so far
        self.lost: dict[str, LeftOut] = {}  # by id: what passed the checks, and could not be read later
        self.on_lost: Callable[[], object] | None = None
        self._began_earlier = False  # in a release up to 0.7.0
        self._shard: Shard | None = None
        self._sets: dict[Split, SpeechSet] = {}

    @cached_property
    def corpus(self) -> Corpus:
        """The corpus, which is opened on first use."""
        corpus = self._open(self._data)
        if self._validation is None:
            return corpus
        return replace(corpus, validation=self._open(self._validation).read_as_validation)

    @property
    def shard(self) -> Shard:
        """This process among those that share the data. Unless it is set, the trainer says."""
        return self._shard or (Shard(self.trainer.global_rank, self.trainer.world_size) if self.trainer else ALONE)

    @shard.setter
    def shard(self, shard: Shard) -> None:
        self._shard = shard

    def prepare_data(self) -> None:
        """Download and index what the trainer is about to use, so that its other processes find it in the cache."""
        if self.trainer is None:
            _ = self.corpus
        elif (stage := self.trainer.state.fn) != "fit":
            self.speech("validation" if stage == "validate" else self.test_split)
        elif not self.trainer.enable_validation:
            _ = self.training_speech
        else:
            training, validation = self.for_training()
            must_be_apart = self.corpus.validation and not self._began_earlier  # those releases allowed copies
            if must_be_apart and ids_among(signatures_of(training.roster), validation.roster):
                check_apart(training.utterances, validation.utterances, "training and the validation")

    def state_dict(self) -> dict[str, Any]:
        """Return how far training has come, so that a Trainer that resumes gets the batches that are left."""
        done = self.trainer.fit_loop.epoch_loop.batch_progress.total.processed if self.trainer else 0  # type: ignore[attr-defined]
        return {"position": divmod(done, int(self.trainer.num_training_batches))} if self.trainer and done else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.start == START and self.trainer and self.trainer.state.fn == "fit":  # a job has set its own
            self.start = Position(*state_dict["position"])

    def teardown(self, stage: str) -> None:
        self.start = START

    def speech(self, split: Split, augmented: bool = False) -> SpeechSet:
        """Return a split, once it has passed its checks."""
        if split not in self._sets:
            checks = self.text_checks or getattr(self.trainer and self.trainer.lightning_module, "text_checks", ())
            self._sets[split] = SpeechSet(self._screened(spread(self._utterances(split), self.limit), checks))
        return self._augmented(self._sets[split]) if augmented else self._sets[split]

    @cached_property
    def training_speech(self) -> SpeechSet:
        """The training split, with its augmentation."""
        return self.speech("train", augmented=True)

    def training_recordings(self) -> Signatures:
        """Return what a model has heard once it has trained on this data."""
        return signatures_of(self.training_speech.roster)

    def leave_out_of_training(self, ids: Collection[str], reason: str) -> None:
        """Take these utterances out of the training set, and count them."""
        speech, unwanted = self.training_speech, set(ids)
        roster = [member for member in speech.roster if member.id not in unwanted]
        kept = SpeechSet.of_roster([u for u in speech.utterances if u.id not in unwanted], roster)
        self.training_speech = self._augmented(kept)
        self.left_out += [LeftOut(name, reason) for name in ids]

    def list_as_in(self, folder: Path | None) -> None:
        """List the data as the release did that began the run in `folder`. Call it before any split is read."""
        if folder and began_in_version(folder) == 1:
            self._began_earlier = True
            vars(self).pop("corpus", None)

    def keep_to(self, earlier: Roster) -> None:
        """With `skip_bad`, give a resumed evaluation the utterances that it began with, even if some have gone bad."""
        if self.skip_bad and earlier:
            split = self.test_split
            restored = SpeechSet.restored([*self.corpus.listed(split), *self.speech(split).utterances], earlier)
            if restored.has_faults:
                self._sets[split] = restored

    def keep_training_to(self, training: Roster, validation: Roster) -> bool:
        """Do the same for a training run, and say whether any of its audio has gone bad."""
        if not (self.skip_bad and training):
            return False
        trained = SpeechSet.restored(self.corpus.listed("train"), training)
        validated = SpeechSet.restored([*self.corpus.listed("validation"), *self._utterances("validation")], validation)
        if has_faults := trained.has_faults or validated.has_faults:
            self.training_speech, self._sets["validation"] = self._augmented(trained), validated
        return has_faults

    def for_training(self) -> tuple[SpeechSet, SpeechSet]:
        """Return the training and the validation set. The faults of one do not hide those of the other."""
        sets, faults = [], []
        for read in lambda: self.training_speech, lambda: self.speech("validation"):
            try:
                sets.append(read())
            except InputError as error:
                faults.append(str(error))
        if faults:
            raise InputError("; and for validation, ".join(dict.fromkeys(faults)))
        return sets[0], sets[1]

    def train_dataloader(self) -> DataLoader[Batch]:
        speech = self.training_speech
        return self._loaded(speech, ShuffledBatches(speech.seconds, self.loader, self.seed, self.shard, self.start))

    def val_dataloader(self) -> DataLoader[Batch]:
        return self._scored(self.speech("validation"))

    def test_dataloader(self) -> DataLoader[Batch]:
        return self._scored(self.speech(self.test_split), self.finished_ids)

    def shuffled(self, split: Split) -> DataLoader[Batch]:
        """Return all of a split in a random order, whatever the shard, and without augmentation."""
        speech = self.speech(split)
        return self._loaded(speech, ShuffledBatches(speech.seconds, self.loader, self.seed), workers=0)

    def _open(self, data: Data) -> Corpus:
        return self._as_run_began(open_corpus(data))

    def _as_run_began(self, corpus: Corpus) -> Corpus:
        return as_listed_earlier(corpus) if self._began_earlier else corpus

    def _augmented(self, speech: SpeechSet) -> SpeechSet:
        twin = copy.copy(speech)
        twin.augmentation, twin.seed = self.augmentation, self.seed
        return twin

    def _utterances(self, split: Split) -> list[Utterance]:
        return self._short_enough(self._single_speakers(split))

    def _single_speakers(self, split: Split) -> list[Utterance]:
        utterances = self.corpus.read(split)
        if any(utterance.mixture for utterance in utterances):
            raise InputError(f"{self.corpus.name} holds mixtures of speakers, which only evaluate --separator takes")
        return utterances

    def _short_enough(self, utterances: list[Utterance]) -> list[Utterance]:
        return utterances if self.max_seconds is None else self._screened(utterances, (), self.max_seconds).utterances

    def _screened(
        self, utterances: Sequence[Utterance], text_checks: Sequence[TextCheck] = (), max_seconds: float | None = None
    ) -> Screened:
        screened = screen(utterances, text_checks, self.skip_bad, max_seconds)
        self.left_out += screened.left_out
        return screened

    def _scored(self, speech: SpeechSet, finished: Collection[str] = ()) -> DataLoader[Batch]:
        indices = {index for index, utterance in enumerate(speech.utterances) if utterance.id in finished}
        return self._loaded(speech, FixedBatches(speech.seconds, self.loader, self.shard, indices))

    @property
    def _is_on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    def _loaded(self, batches: Dataset[Batch], keys: EpochSampler, workers: int | None = None) -> DataLoader[Batch]:
        utterances = (batches if isinstance(batches, SpeechSet) else self.training_speech).utterances
        workers = self.loader.workers if workers is None else workers
        # A caller's own samples may lie on the GPU, which a forked process cannot reach.
        are_paths = all(isinstance(data, str | os.PathLike | None) for data in (self._data, self._validation))
        is_on_disk = are_paths or all(file_of(own.audio) for own in utterances)
        if workers is None and self.trainer and self._is_on_gpu and is_on_disk:
            workers = workers_beside_a_gpu(len(keys), self.trainer.num_devices)
        settings: dict[str, Any] = {
            "batch_size": None,
            "sampler": keys,
            "num_workers": min(workers or 0, os.cpu_count() or 1),
            "multiprocessing_context": "fork" if workers and sys.platform == "linux" else None,
            "collate_fn": _as_it_is,
            "worker_init_fn": _outlast_sigterm,
            "pin_memory": self._is_on_gpu,
        }
        if not self.skip_bad:
            return DataLoader(batches, **settings)
        loader = SkippingLoader(
            Skipping(batches, utterances, never_empty=not isinstance(keys, FixedBatches)), **settings
        )
        loader.on_lost = self._note_lost
        return loader

    def _note_lost(self, items: Sequence[LeftOut]) -> None:
        for item in items:
            if item.id not in self.lost:
                self.lost[item.id] = item
                log.warning("Left out: %s", item.detail)
                if self.on_lost:
                    self.on_lost()


def _outlast_sigterm(_: int) -> None:
    """A scheduler signals every process of a job, and a worker that died would end it before it has saved."""

    def end_when_the_parent_says() -> None:
        while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
            pass
        os._exit(0)

    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=end_when_the_parent_says, daemon=True).start()


def _as_it_is(batch: Any) -> Batch:
    return batch


def spread(utterances: Sequence[Utterance], limit: int | None) -> Sequence[Utterance]:
    """Return `limit` utterances, evenly spaced because the first few of a corpus are all one speaker's."""
    if limit is None or limit >= len(utterances):
        return utterances
    return [utterances[index * len(utterances) // limit] for index in range(limit)]
