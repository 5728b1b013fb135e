"""Spares each sequence in a batch of `transformers serve` the sampling steps that its request does not ask for.

For settings that differ by request, transformers sorts every row's scores twice and then draws a random number for each
token of the vocabulary, even for a greedy request. With SmolLM2-135M and eight streams that is 78 ms of CPU in each
step, about as much as the model takes. NumPy is used where it scans a row ten times as fast as PyTorch does.
"""

import numpy as np
import torch
from transformers.generation.continuous_batching import cb_logits_processors as processors
from transformers.generation.continuous_batching.model_runner import ModelRunner
from transformers.generation.logits_process import TopKLogitsWarper, TopPLogitsWarper


def tokens_left(row: torch.Tensor) -> torch.Tensor:
    """The tokens that no earlier step has ruled out."""
    return torch.from_numpy(np.flatnonzero(row.numpy() != -np.inf))


class TopK(processors.ContinuousBatchingTopKLogitsWarper):  # type: ignore[misc]
    def __call__(self, scores: torch.Tensor, limits: torch.Tensor) -> torch.Tensor:
        for row, limit in zip(scores, limits.tolist(), strict=False):
            if limit == 1:
                # A greedy request comes as a limit of 1. Of equal scores it gets the first, as in `generate`.
                values = row.numpy()
                best = values.argmax()
                values.fill(self.filter_value)
                values[best] = 0
            elif limit < len(row):
                row.masked_fill_(row < row.topk(limit).values[-1], self.filter_value)
        return scores


class TopP(processors.ContinuousBatchingTopPLogitsWarper):  # type: ignore[misc]
    def __init__(self, processor: TopPLogitsWarper) -> None:
        super().__init__(processor)
        # Only a greedy request leaves it out.
        self.top_p = 1.0

    def __call__(self, scores: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
        for at, share in enumerate(shares[: len(scores)].view(torch.float32).tolist()):
            if share < 1:
                tokens = tokens_left(scores[at])
                scores[at, tokens] = super().__call__(scores[at, tokens][None], shares[at:])[0]
        return scores


def draw(row: torch.Tensor) -> int:
    """Picks a token by the softmax of its score, with one random number."""
    tokens = tokens_left(row)
    if len(tokens) == 1:
        return int(tokens)
    bounds = row[tokens].softmax(0).cumsum(0, dtype=torch.float64)
    if bounds[-1].isnan():
        raise RuntimeError("The model's scores are not finite, so no token can be drawn.")
    return int(tokens[torch.searchsorted(bounds, torch.rand((), dtype=torch.float64) * bounds[-1], right=True)])


def choose_tokens(_runner: ModelRunner, scores: torch.Tensor, output_ids: torch.Tensor) -> None:
    output_ids[0, : scores.shape[1]] = torch.tensor([draw(row) for row in scores[0]])


def skip_unused_steps() -> None:
    """Call it in the model's process, before batching starts."""
    processors.CLASSIC_TO_CB_PROCESSORS_MAP.update({TopKLogitsWarper: TopK, TopPLogitsWarper: TopP})
    ModelRunner._sample = choose_tokens
