"""Samples varied text from a model, so that calibration needs no data.

A sequence is joined from pieces, each of which continues one of the openings. Short pieces give more topics for the
same tokens, and their caches are small enough for the large batches that make decoding efficient. All rows of a batch
advance by one token in each step: a row that is still inside its opening takes the opening's token in place of a drawn
one. So nothing is padded or masked, and any kind of cache works. A row whose text ends goes on with another opening.
"""

import itertools
import random
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from tensorferry._calibration.openings import OPENINGS, Kind, balanced_kinds
from tensorferry._calibration.prompts import encode, plain_chat, start_tokens, templated_chat
from tensorferry._errors import Error, UnsupportedError

_LONGEST_PIECE = 256
_MOST_ROWS = 256
# The cache may take a quarter as much memory as the weights, within these bounds.
_LEAST_CACHE_BUDGET = 3 << 29
_MOST_CACHE_BUDGET = 4 << 30
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")  # The name varies with the model and with transformers.
# Tokens that are this much less likely than the best are not drawn. They derail small models into nonsense.
_MIN_P = 0.001
# Real text repeats itself, and attention must be calibrated on that. So a loop is broken only once the same run of
# _LOOP_LENGTH tokens has come _LOOP_TURNS times.
_LOOP_LENGTH = 6
_LOOP_TURNS = 3
_DRAW_BLOCK = 256


class _Openings:
    """The openings as tokens, each at most `most` long besides its BOS."""

    def __init__(self, tokenizer: Any, most: int, rng: random.Random) -> None:
        self._tokenizer, self._most = tokenizer, most
        start = start_tokens(tokenizer)
        self._tokens = {kind: [start + self._encode(kind, text) for text in texts] for kind, texts in OPENINGS.items()}
        self._turns = {kind: itertools.cycle(rng.sample(each, len(each))) for kind, each in self._tokens.items()}

    def next_of(self, kind: Kind) -> list[int]:
        """Returns an opening that comes again only after all the others of its kind."""
        return next(self._turns[kind])

    def any_of(self, kind: Kind, rng: random.Random) -> list[int]:
        return rng.choice(self._tokens[kind])

    def _encode(self, kind: Kind, text: str) -> list[int]:
        if kind is Kind.REQUEST:
            chat = [{"role": "user", "content": text}]
            # Some templates add a long system prompt unless they are given one.
            for messages in (chat, [{"role": "system", "content": "You are a helpful assistant."}, *chat]):
                prompt = templated_chat(messages, self._tokenizer, awaits_reply=True)
                if prompt and len(tokens := encode(prompt, self._tokenizer)) <= self._most:
                    return tokens
            text = plain_chat(chat, awaits_reply=True)
        return encode(text, self._tokenizer)[: self._most]


class _Piece:
    """One row of a batch. Its random numbers are its own, so its text does not depend on the size of the batch."""

    def __init__(self, opening: list[int], reopen: Callable[[random.Random], list[int]], seed: int) -> None:
        self.tokens: list[int] = []
        self.rng = random.Random(seed)
        self._given = deque(opening)
        self._reopen = reopen
        self._followers: dict[tuple[int, ...], Counter[int]] = {}

    def looping_tokens(self) -> list[int]:
        followers = self._followers.get(tuple(self.tokens[1 - _LOOP_LENGTH :]), Counter())
        return [token for token, count in followers.items() if count >= _LOOP_TURNS]

    def advance(self, drawn: int, end_tokens: set[int]) -> int:
        """Appends and returns the next token of the opening if there is one, or else `drawn`."""
        if not self._given and drawn in end_tokens:
            self._given.extend([drawn, *self._reopen(self.rng)])
        token = self._given.popleft() if self._given else drawn
        self._followers.setdefault(tuple(self.tokens[1 - _LOOP_LENGTH :]), Counter())[token] += 1
        self.tokens.append(token)
        return token


class _ReservedLayer(DynamicLayer):  # type: ignore[misc, unused-ignore]
    """Replaces a layer of a cache, and grows in place up to `length` tokens. The usual layer is copied at each step."""

    def __init__(self, layer: Any, length: int) -> None:
        self.__dict__.update(vars(layer), is_sliding=layer.is_sliding)
        self._filled = 0
        self._stores = [old.new_empty((*old.shape[:2], length, old.shape[3])) for old in (layer.keys, layer.values)]
        self.update(layer.keys, layer.values)

    @staticmethod
    def can_replace(layer: Any, length: int) -> bool:
        never_slides = type(layer) is DynamicSlidingWindowLayer and layer.sliding_window > length
        return (type(layer) is DynamicLayer or never_slides) and layer.get_seq_length() > 0 and layer.keys.dim() == 4

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        first, self._filled = self._filled, self._filled + key_states.shape[2]
        for store, states in zip(self._stores, (key_states, value_states), strict=True):
            store[:, :, first : self._filled] = states
        self.keys, self.values = (store[:, :, : self._filled] for store in self._stores)
        return self.keys, self.values


class _Decoder:
    """Runs the model on one batch, a token at a time."""

    def __init__(self, model: Any, device: torch.device, length: int) -> None:
        self._model, self._device, self._length = model, device, length
        self.cache: dict[str, Any] = {}

    def logits(self, tokens: list[int]) -> Tensor:
        """Feeds each row its token, and returns the row's logits for the next one."""
        inputs, is_first = torch.tensor(tokens, device=self._device)[:, None], not self.cache
        with torch.no_grad():
            output = self._model(input_ids=inputs, use_cache=True, **self.cache)
        self.cache = {name: value for name, value in output.items() if name in _CACHE_NAMES}
        if not self.cache:
            raise UnsupportedError("this model keeps no cache, so text cannot be sampled from it; use --text")
        if is_first:
            self._reserve()
        logits: Tensor = output.logits[:, -1]
        return logits

    def _reserve(self) -> None:
        layers = getattr(next(iter(self.cache.values())), "layers", [])
        for index, layer in enumerate(layers):
            if _ReservedLayer.can_replace(layer, self._length):
                layers[index] = _ReservedLayer(layer, self._length)


def _pick(weights: Tensor, uniforms: Tensor) -> Tensor:
    """Returns a column of each row, by the inverse of its distribution. A weight of zero is never picked."""
    sums = weights.cpu().double().cumsum(1)
    return torch.searchsorted(sums, sums[:, -1:] * uniforms[:, None], right=True)[:, 0].to(weights.device)


def _draw(logits: Tensor, pieces: list[_Piece]) -> list[int]:
    """Draws each row's token: first a block of the vocabulary, then a token in it, which is far faster on a CPU."""
    padded = torch.nn.functional.pad(logits.float(), (0, -logits.shape[1] % _DRAW_BLOCK), value=-torch.inf)
    loops = [(row, token) for row, piece in enumerate(pieces) for token in piece.looping_tokens()]
    if loops:
        padded[tuple(zip(*loops, strict=True))] = -1e30
    best = padded.amax(1, keepdim=True)
    if not best.isfinite().all():
        raise Error("the model's predictions are not finite: its weights are damaged, or overflow their type")
    weights = torch.threshold_(padded.sub_(best).clamp_(min=-30).exp_(), _MIN_P, 0).unflatten(1, (-1, _DRAW_BLOCK))
    uniforms = torch.tensor([[piece.rng.random(), piece.rng.random()] for piece in pieces], dtype=torch.float64)
    blocks = _pick(weights.sum(2), uniforms[:, 0])
    tokens: list[int] = (blocks * _DRAW_BLOCK + _pick(weights[range(len(pieces)), blocks], uniforms[:, 1])).tolist()
    return tokens


def _end_tokens(model: Any, tokenizer: Any) -> set[int]:
    configured = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return {tokenizer.eos_token_id, *(configured if isinstance(configured, list) else [configured])} - {None}


def _tensors_in(value: Any, depth: int = 5) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth:
        members = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
        for member in members.values() if isinstance(members, dict) else members:
            yield from _tensors_in(member, depth - 1)


def _most_rows(model: Any, device: torch.device, length: int) -> int:
    """Returns how many rows' caches fit the budget. A cache's size is found from its growth over two tokens."""
    decoder, sizes = _Decoder(model, device, length), []
    for _ in range(2):
        decoder.logits([0])
        storages = [tensor.untyped_storage() for tensor in _tensors_in(decoder.cache)]
        sizes.append(sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values()))
    row = sizes[0] + max(sizes[1] - sizes[0], 0) * length
    weights = sum(weight.nbytes for weight in model.parameters())
    budget = min(max(weights // 4, _LEAST_CACHE_BUDGET), _MOST_CACHE_BUDGET)
    if device.type == "cuda":
        budget = min(budget, torch.cuda.mem_get_info(device)[0] // 2)
    return int(min(max(budget // max(row, 1), 1), _MOST_ROWS))


def _grow(pieces: list[_Piece], model: Any, tokenizer: Any, device: torch.device, length: int) -> Iterator[int]:
    """Samples the pieces up to `length` tokens, and yields how many tokens each step has added."""
    ends, vocabulary = _end_tokens(model, tokenizer), max(tokenizer.get_vocab().values()) + 1
    batches = -(-len(pieces) // _most_rows(model, device, length))
    for batch in (pieces[index::batches] for index in range(batches)):
        decoder, drawn = _Decoder(model, device, length), [0] * len(batch)
        for step in range(1, length + 1):
            fed = [piece.advance(token, ends) for piece, token in zip(batch, drawn, strict=True)]
            if step < length:
                drawn = _draw(decoder.logits(fed)[:, :vocabulary], batch)
            yield len(batch)


def sample_sequences(
    model: Any,
    tokenizer: Any,
    *,
    tokens: int,
    context: int,
    seed: int,
    device: torch.device,
    on_progress: Callable[[int, int], None],
) -> Tensor:
    """Returns `tokens // context` sequences, as int64 [sequences, context] on the CPU.

    `model` is a causal language model of transformers, on `device`. `on_progress` gets the numbers of tokens that are
    done and that are wanted.
    """
    start, gap, rng = start_tokens(tokenizer), encode("\n\n", tokenizer), random.Random(seed)
    count, joined = max(tokens // context, 1), -(-context // _LONGEST_PIECE)
    length = -(-context // joined)
    openings = _Openings(tokenizer, max(length // 2, 1), rng)
    pieces = [
        _Piece(openings.next_of(kind), partial(openings.any_of, kind), rng.getrandbits(64))
        for kind in itertools.islice(balanced_kinds(), count * joined)
    ]
    for done in itertools.accumulate(_grow(pieces, model, tokenizer, device, length)):
        on_progress(done * context // (joined * length), count * context)
    sequences = []
    for first in range(0, len(pieces), joined):
        later = [gap + piece.tokens[len(start) :] for piece in pieces[first + 1 : first + joined]]
        sequences.append([*pieces[first].tokens, *itertools.chain(*later)][:context])
    return torch.tensor(sequences)
