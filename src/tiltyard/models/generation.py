"""Generating text with transformers, one token at a time, so that it can be stopped and scored."""

import inspect
import itertools
import threading
from typing import Any

from tiltyard.models.chat import Reply, Request, Token
from tiltyard.records.usage import Usage

DEFAULT_MAX_TOKENS = 2048
_WORD_JOINER = "\u2060"


class PromptTooLongError(ValueError):
    pass


class Generator:
    """Blocks: call it from a thread. Code that comes with a model is never run."""

    def __init__(self, name: str) -> None:
        import torch
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._network = transformers.AutoModelForCausalLM.from_pretrained(
            name, trust_remote_code=False, dtype="auto" if accelerator else torch.float32
        ).to(accelerator or "cpu")
        ends = self._network.generation_config.eos_token_id
        self._ends = {self._tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._markers = [
            token.content for token in self._tokenizer.added_tokens_decoder.values() if token.special
        ]
        # Transformers renamed the cache in version 5.
        parameters = inspect.signature(self._network.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"
        self._busy = threading.Lock()

    def generate(self, request: Request, stop: threading.Event) -> Reply:
        import torch

        with self._busy, torch.inference_mode():
            prompt = self._encode(request)
            limit = min(request.max_tokens or DEFAULT_MAX_TOKENS, self._room_after(prompt))
            written, tokens = self._continue(prompt, limit, request, stop)
            text = self._tokenizer.decode(written, skip_special_tokens=True)
        for marker in self._markers:
            text = text.replace(_defused(marker), marker)
        usage = Usage(calls=1, input_tokens=len(prompt), output_tokens=len(written), cost_usd=0.0)
        return Reply(text=text, tokens=tuple(tokens), truncated=len(written) == limit, usage=usage)

    def _encode(self, request: Request) -> list[int]:
        turns = [("system", request.system)] if request.system else []
        for role, group in itertools.groupby(request.messages, lambda message: message.role):
            turns.append((role, "\n\n".join(message.text for message in group)))
        chat = [{"role": role, "content": self._as_plain_text(text)} for role, text in turns]
        prompt = self._tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        return list(self._tokenizer.encode(prompt, add_special_tokens=False))

    def _as_plain_text(self, text: str) -> str:
        """Text that spells a control token, such as `<|im_end|>`, must not end its turn."""
        for marker in self._markers:
            text = text.replace(marker, _defused(marker))
        return text

    def _room_after(self, prompt: list[int]) -> int:
        context: int = getattr(self._network.config.get_text_config(), "max_position_embeddings", 1 << 20)
        if len(prompt) >= context:
            raise PromptTooLongError(
                f"the prompt has {len(prompt):,} tokens, and the model reads {context:,}"
            )
        return context - len(prompt)

    def _continue(
        self, prompt: list[int], limit: int, request: Request, stop: threading.Event
    ) -> tuple[list[int], list[Token]]:
        import torch

        dice = torch.Generator().manual_seed(
            request.seed if request.seed is not None else torch.Generator().seed()
        )
        written: list[int] = []
        tokens, past = [], None
        while len(written) < limit and not stop.is_set():
            fresh = torch.tensor([written[-1:] or prompt], device=self._network.device)
            step = self._network(fresh, use_cache=True, logits_to_keep=1, **{self._cache_name: past})
            past, logprobs = step[self._cache_name], step.logits[0, -1].float().cpu().log_softmax(-1)
            if request.temperature:
                chosen = int((logprobs / request.temperature).softmax(-1).multinomial(1, generator=dice))
            else:
                chosen = int(logprobs.argmax())
            if chosen in self._ends:
                break
            written.append(chosen)
            if request.top_logprobs:
                tokens.append(self._scored(chosen, logprobs, request.top_logprobs))
        return written, tokens

    def _scored(self, chosen: int, logprobs: Any, count: int) -> Token:
        values, numbers = (column.tolist() for column in logprobs.topk(count))
        texts = [self._tokenizer.decode([number]) for number in numbers]
        alternatives = tuple(zip(texts, values, strict=True))
        return Token(
            text=self._tokenizer.decode([chosen]), logprob=float(logprobs[chosen]), alternatives=alternatives
        )


def _defused(marker: str) -> str:
    return marker[0] + _WORD_JOINER + marker[1:]
