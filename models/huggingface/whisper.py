"""Whisper, on recordings of any length."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import regex
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint
from transformers import DynamicCache, EncoderDecoderCache
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from mishear.core.errors import InputError
from mishear.core.seeding import derive_seed
from mishear.core.signals import SAMPLE_RATE, Signal, Waveforms, length_mask, select_rows, zero_padding
from mishear.core.text import words_of
from mishear.core.transcript import Transcript
from mishear.models.huggingface.held_padding import HeldPadding
from mishear.models.huggingface.quiet import quietly
from mishear.models.huggingface.seq2seq_models import Reading, Seq2Seq, greedy_loss
from mishear.models.huggingface.style import Style
from mishear.models.imitation import Outputs, Teachable
from mishear.models.own_text import Draft, OwnText, OwnTextReader, settled
from mishear.models.recognizer import GreedyReading
from mishear.scoring.text_rules import UNSPACED_SCRIPTS

_LONGEST_PROMPT = 4  # tokens for the start, the language, the task and no timestamps
_LANGUAGE_PLACE = 1  # in the prompt
_WINDOWS_IN_MEMORY = 2  # whose activations are kept for the backward pass
_TIMESTAMP_SAMPLES = SAMPLE_RATE // 50  # timestamp tokens lie 20 ms apart
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}] ?|[^ {UNSPACED_SCRIPTS}]+ ?")  # with the space after it
_TEXTS_FOR_ONE_TIMED = 5  # of those that a student reads, so that it keeps the timestamps too


class _Script(NamedTuple):
    """The decoder's input (clips, tokens), and the places in it whose outputs count."""

    inputs: Tensor
    rows: Tensor
    places: Tensor
    codes: Tensor  # the tokens of the languages


class Whisper(Seq2Seq, OwnTextReader, Teachable):
    """Past one window it decodes with timestamps. The loss then deals the words out to the windows by their length."""

    writes_prose = True
    gains_from_batches = True
    cpu_batch_seconds = 0.0  # however short, each clip holds the keys and values of a whole window
    usually_fixed = ("decoder",)
    _held: HeldPadding | None = None  # in the recogniser of one attack

    def __init__(self, model: Any, extractor: Any, tokenizer: Any) -> None:
        super().__init__(model, extractor, tokenizer)
        self.style = Style()
        self.generation.return_timestamps = False
        self._codes = {token: name.strip("<|>") for name, token in getattr(self.generation, "lang_to_id", {}).items()}
        self.language = self._own_language()

    def in_language(self, language: str) -> Self:
        if language == self.language:
            return self
        if language not in self._codes.values():
            known = ", ".join(sorted(self._codes.values())) or self.language
            raise InputError(f"it cannot be set to the language {language}" + (f", only to {known}" if known else ""))
        return self._generating_with(language=language, task="transcribe")._sharing_weights(language=language)

    def in_own_style(self, clips: Sequence[Tensor]) -> Self:
        outputs = (self._generate([clip], num_beams=1)[1] for clip in clips)
        texts = [self._decode(output.sequences[0].tolist()) for output in outputs]
        worded = list(filter(words_of, texts))
        return self._sharing_weights(style=Style.of(worded) if worded else self.style)

    def prepare_for_training(self) -> None:
        """The encoder's positions are fixed sinusoids, though they load as weights."""
        super().prepare_for_training()
        self.model.get_encoder().embed_positions.requires_grad_(False)

    def for_one_attack(self) -> Self:
        return self._sharing_weights(_held=HeldPadding(self.model, self.front_end, partial(self._prompts, windows=1)))

    def transcribe(self, audio: Signal) -> list[str]:
        assert isinstance(audio, Waveforms)
        # In a beam search, the cap of a longer clip would change which text wins.
        if not self.decodes_greedily(int(audio.lengths.max())):
            return super().transcribe(audio)
        return list(self._generate(audio.clips())[0])

    def read_greedily(self, clip: Tensor) -> GreedyReading:
        (heard,), output = self._generate([clip], num_beams=1, output_scores=True)
        return GreedyReading(heard, greedy_loss(output.scores))

    def encode(self, text: str, samples: int) -> list[list[int]]:
        end = self.tokenizer.eos_token_id
        if not isinstance(text, Transcript):  # which is written as the model writes
            text = self.style.written(text, self.language)
        if samples <= self.window:
            # Its decoding forbids a text to end at once, so the nearest to silence is a lone full stop.
            return [[*self._tokens(text or "."), end]]
        words, zero_time, windows = _WORD.findall(text), self.generation.no_timestamps_token_id + 1, []
        for start, stop in pairwise([*range(0, samples, self.window), samples]):
            own = self._tokens("".join(words[round(len(words) * start / samples) : round(len(words) * stop / samples)]))
            # A single closing timestamp moves the window on by its whole length.
            closing = [zero_time + max(1, (stop - start) // _TIMESTAMP_SAMPLES)] if own else []
            windows.append([zero_time, *own, *closing, end])
        return windows

    @property
    def window(self) -> int:
        return self.front_end.extractor.chunk_length * SAMPLE_RATE

    @property
    def detects_language(self) -> bool:
        return self.language is None and bool(self._codes)

    def decodes_greedily(self, samples: int) -> bool:
        return samples <= self.window and (self.generation.num_beams or 1) == 1

    def draft(self, text: str, samples: int) -> Draft:
        tokens = self.encode(text, samples)[0]
        # Twice the text is enough to see a loop, whose every further token would take time.
        return Draft(tokens, min(2 * len(tokens) + _LONGEST_PROMPT, self._most_tokens(samples, self.language)))

    def read_own(self, audio: Waveforms, drafts: Sequence[Draft]) -> list[OwnText]:
        head, of_audio = self.model.get_output_embeddings(), DynamicCache()  # the passes share its keys and values

        def decoded(inputs: Tensor) -> Tensor:
            cache = EncoderDecoderCache(DynamicCache(), of_audio)
            return self.model.get_decoder()(inputs, None, encoded[0], cache, use_cache=True).last_hidden_state

        def states_of(texts: list[list[int]]) -> Tensor:
            padded = pad_sequence(list(map(torch.tensor, texts)), batch_first=True).to(prompts.device)
            return decoded(torch.cat([prompts, padded[:, :-1]], dim=1))[:, prompts.shape[1] - 1 :]

        def logits_of(states: Tensor, is_first: Tensor) -> Tensor:
            return (logits := head(states)).masked_fill_(self._is_suppressed(logits, is_first), -torch.inf)

        def logits_for(tokens: Tensor, states: Tensor) -> Tensor:
            return (head.weight[tokens] * states[:, None]).float().sum(dim=-1)

        with self._encoded(audio, self._held) as (encoded, prompts):
            languages: Sequence[Tensor | None] = [None] * len(drafts)
            if self.detects_language:
                codes, prompts = prompts.new_tensor(list(self._codes)), prompts.clone()
                detected = logits_for(codes, decoded(prompts[:, :_LANGUAGE_PLACE].clone())[:, -1])
                prompts[:, _LANGUAGE_PLACE], languages = codes[detected.argmax(dim=1)], detected.unbind()
            found = zip(settled(drafts, states_of, logits_of), languages, strict=True)
        return [OwnText(tokens.tolist(), logits_for(tokens, states), own) for (tokens, states), own in found]

    def spelled(self, tokens: list[int]) -> str:
        return self._decode(tokens)

    def quick_transcripts(self, audio: Waveforms) -> list[str]:
        """The library's loop copies each clip's keys and values to the host, which a large batch cannot afford."""
        head, decoder, end = self.model.get_output_embeddings(), self.model.get_decoder(), self.tokenizer.eos_token_id
        encoded = self._first_windows(audio)
        tokens, cache = self._prompts(encoded, windows=1), EncoderDecoderCache(DynamicCache(), DynamicCache())
        languages = list(map(self._language_of, tokens.tolist()))
        caps = list(map(self._most_tokens, audio.lengths.tolist(), languages))
        suppressed = self._is_suppressed(head.weight.T, tokens.new_tensor([0, 1]))
        limits, is_open = tokens.new_tensor(caps), torch.ones_like(tokens[:, 0], dtype=torch.bool)
        written: list[Tensor] = []
        while not written or is_open.any():
            logits = head(decoder(tokens, None, encoded[0], cache, use_cache=True).last_hidden_state[:, -1])
            chosen = logits.masked_fill(suppressed[int(not written)], -torch.inf).argmax(dim=1)
            written.append(tokens := torch.where(is_open, chosen, end)[:, None])
            is_open = is_open & (chosen != end) & (limits > len(written))
        return list(map(self._transcript, torch.cat(written, dim=1).tolist(), caps, languages))

    def outputs_along(self, audio: Waveforms, texts: list[str]) -> Outputs:
        encoded, zero_time = self._first_windows(audio), self.generation.no_timestamps_token_id + 1
        prompts, inputs = self._prompts(encoded, windows=1).tolist(), []
        for prompt, text, samples in zip(prompts, texts, audio.lengths.tolist(), strict=True):
            tokens = self._pieces(f" {text}")[: self._room - 1] if text else []
            if tokens and derive_seed(text, samples) % _TEXTS_FOR_ONE_TIMED == 0:
                prompt[-1], tokens = zero_time, [*tokens, zero_time + min(samples, self.window) // _TIMESTAMP_SAMPLES]
            inputs.append(torch.tensor(prompt + tokens))
        is_read = length_mask(torch.tensor(list(map(len, inputs))), max(map(len, inputs)))
        is_read[:, : len(prompts[0]) - 1] = False
        codes = torch.tensor(list(self._codes), dtype=torch.long)
        script = pad_sequence(inputs, batch_first=True), *is_read.nonzero().T, codes
        return self._outputs(encoded[0], audio, _Script(*(own.to(audio.samples.device) for own in script)))

    def outputs_like(self, audio: Waveforms, script: Any) -> Outputs:
        return self._outputs(self._first_windows(audio)[0], audio, script)

    def _first_windows(self, audio: Waveforms) -> Any:
        return self.model.get_encoder()(self.front_end(zero_padding(*audio)[:, : self.window]))

    def _outputs(self, features: Tensor, audio: Waveforms, script: _Script) -> Outputs:
        # Without a cache, the decoder would wait for the device to learn whether its rows are packed texts.
        head, cache = self.model.get_output_embeddings(), EncoderDecoderCache(DynamicCache(), DynamicCache())
        states = self.model.get_decoder()(script.inputs, None, features, cache, use_cache=True).last_hidden_state
        log_probs, languages = head(states[script.rows, script.places]).log_softmax(dim=1, dtype=torch.float32), None
        if self.detects_language:
            logits = (states[:, _LANGUAGE_PLACE - 1, None].float() * head.weight[script.codes]).sum(dim=2)
            languages = logits.log_softmax(dim=1)
        is_own = length_mask(1 + audio.lengths // _TIMESTAMP_SAMPLES, features.shape[1])
        return Outputs(log_probs, script.rows, script, languages, features.float(), is_own)

    def _readings(self, audio: Signal, texts: Sequence[str]) -> list[Reading]:
        assert isinstance(audio, Waveforms)
        lengths = audio.lengths.tolist()
        if len(short := [row for row, length in enumerate(lengths) if length <= self.window]) == len(lengths):
            return self._read_together(audio, texts)
        together = self._read_together(select_rows(audio, short), [texts[row] for row in short]) if short else []
        found, clips = dict(zip(short, together, strict=True)), audio.clips()
        return [found.get(row) or self._read(clips[row], text) for row, text in enumerate(texts)]

    def _read_together(self, audio: Signal, texts: Sequence[str]) -> list[Reading]:
        """For clips of one window."""
        needs_gradient = torch.is_grad_enabled() and audio[0].requires_grad
        with self._encoded(audio, self._held if needs_gradient else None) as (encoded, prompts):
            return self._forced(encoded, prompts, [self.encode(text, self.window)[0] for text in texts])

    def _encoded(self, audio: Signal, held: HeldPadding | None) -> AbstractContextManager[tuple[Any, Tensor]]:
        """Clips of one window as the decoder hears them, and their prompts."""
        samples = zero_padding(*audio)[:, : int(audio.lengths.max())]
        if held is not None:
            return held.encoded(Waveforms(samples, audio.lengths))
        encoded = self.model.get_encoder()(self.front_end(samples))
        return nullcontext((encoded, self._prompts(encoded, windows=1)))

    def _read(self, clip: Tensor, text: str) -> Reading:
        windows, wanted = self._windows(clip), self.encode(text, len(clip))
        prompts: list[Tensor] = []

        def read_window(features: Tensor, own: list[int]) -> Reading:
            encoded = self.model.get_encoder()(features[None])
            prompts[:] = prompts or [self._prompts(encoded, len(windows))]  # the first window sets the language
            return self._forced(encoded, prompts[0], [own])[0]

        # A long recording is recomputed a window at a time in the backward pass, so that its memory stays flat.
        is_long = len(windows) > _WINDOWS_IN_MEMORY
        read = partial(checkpoint, read_window, use_reentrant=False) if is_long else read_window
        losses, predicted, _ = zip(*map(read, windows, wanted), strict=True)
        return Reading(torch.cat(losses), torch.cat(predicted), list(chain(*wanted)))

    def _forced(self, encoded: Any, prompts: Tensor, wanted: Sequence[list[int]]) -> list[Reading]:
        """Read each row's tokens after its prompt. No token sees a later one, so padding changes nothing."""
        counts, device = list(map(len, wanted)), prompts.device
        padded = pad_sequence(list(map(torch.tensor, wanted)), batch_first=True).to(device)
        rows, places = length_mask(torch.tensor(counts), max(counts)).nonzero().to(device).T
        tokens, inputs = padded[rows, places], torch.cat([prompts, padded[:, :-1]], dim=1)
        # The output layer is most of a decoder's work, so only the places that are scored go through it.
        scored = rows, places + prompts.shape[1] - 1
        with self.model.get_output_embeddings().register_forward_pre_hook(lambda _, hidden: hidden[0][scored]):
            logits = self.model(encoder_outputs=encoded, decoder_input_ids=inputs, use_cache=False).logits
        losses, predicted = self._scored(logits, tokens, places == 0)
        return list(map(Reading, losses.split(counts), predicted.split(counts), wanted))

    def _transcribe(self, clip: Tensor) -> Transcript:
        if len(clip) <= self.window:
            return self._generate([clip])[0][0]
        features = self.front_end(clip)[None]
        first_window = self.model.get_encoder()(features[..., : self.front_end.extractor.nb_max_frames])
        language = self._language_of(self._prompts(first_window, windows=2)[0].tolist())
        tokens = self._run_generate(
            input_features=features,
            attention_mask=torch.ones_like(features[:, 0], dtype=torch.long),
            return_timestamps=True,  # by these it moves its window
            max_new_tokens=self._most_tokens(self.window, language),
        )
        return Transcript(self._text_of(tokens[0].tolist()), language=language)

    def _generate(self, clips: Sequence[Tensor], **options: Any) -> tuple[list[Transcript], Any]:
        """For clips of one window, whose features have the same shape."""
        encoded = self.model.get_encoder()(torch.stack([self.front_end(clip) for clip in clips]))
        prompts = self._prompts(encoded, windows=1)
        languages = list(map(self._language_of, prompts.tolist()))
        caps = list(map(self._most_tokens, map(len, clips), languages))
        output = self._run_generate(
            encoder_outputs=encoded,
            max_new_tokens=max(caps),
            return_dict_in_generate=True,
            force_unique_generate_call=True,  # or a stray timestamp would make it decode the window again from there
            **options,
        )
        return list(map(self._transcript, output.sequences[:, prompts.shape[1] :].tolist(), caps, languages)), output

    def _transcript(self, written: list[int], cap: int, language: str | None) -> Transcript:
        reached_cap = len(written) >= cap and self.tokenizer.eos_token_id not in written[:cap]
        return Transcript(self._text_of(written[:cap]), reached_cap, language)

    def _windows(self, clip: Tensor) -> list[Tensor]:
        frames = self.front_end.extractor.nb_max_frames
        # As in the library's decoding, it is the features that are padded.
        windows = -(-len(clip) // self.window)
        features = self.front_end(clip)
        return list(functional.pad(features, (0, windows * frames - features.shape[1])).split(frames, dim=1))

    def _prompts(self, encoded: Any, windows: int) -> Tensor:
        """From the very function that `generate` asks, so that the loss has the language and the task of decoding."""
        settings = copy.copy(self.generation)
        settings.return_timestamps = windows > 1
        with quietly():
            inputs = {"encoder_outputs": encoded}
            return self.model._retrieve_init_tokens(None, len(encoded[0]), settings, self.model.config, 0, inputs)

    def _language_of(self, prompt: list[int]) -> str | None:
        return self.language or next((self._codes[token] for token in prompt if token in self._codes), None)

    def _own_language(self) -> str | None:
        """That of the text which the checkpoint is set to write. None if it detects one for each clip."""
        name, task, forced = (getattr(self.generation, key, None) for key in ("language", "task", "forced_decoder_ids"))
        forced = forced or getattr(self.model.config, "forced_decoder_ids", None)
        tokens = [token for _, token in forced or ()] if name is None and task is None else []
        translates = task == "translate" or getattr(self.generation, "task_to_id", {}).get("translate", -1) in tokens
        if translates or not getattr(self.generation, "is_multilingual", True):
            return "en"
        if name is not None:
            return TO_LANGUAGE_CODE.get(name.lower(), name.lower().strip("<|>"))
        return next((self._codes[token] for token in tokens if token in self._codes), None)

    @property
    def _room(self) -> int:
        return self.model.config.max_target_positions - _LONGEST_PROMPT

    def _tokens(self, text: str) -> list[int]:
        return self._pieces(self.style.opened(text.strip()))
