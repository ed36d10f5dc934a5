"""TransformerLens's hook points around a Hugging Face model that is itself left as it is.

The model runs its own code, so offloading, quantisation and any architecture work as they do
without us. The hook points are joined to its modules only while a pass of ours runs.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.borrowing import replaced, undoing
from transformer_lens_bigram.model.general.heads import Heads
from transformer_lens_bigram.model.general.routing import Edit, Route, changes_for, part_named
from transformer_lens_bigram.model.general.survey import context_length, position_table, survey
from transformer_lens_bigram.model.hooking import activations, undisturbed
from transformer_lens_bigram.model.residuals import special_tokens
from transformer_lens_bigram.model.soundness import trial_tokens
from transformer_lens_bigram.model.taps import Stage, Tap
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of

if anatomy.lens_version() < (3, 0):
    from transformer_lens.hook_points import HookedRootModule
else:
    from transformer_lens import HookedRootModule

_ATTENTION = ("self_attn", "attn", "attention", "self_attention")
# The module whose output an MLP adds to the stream. Some have a norm after them.
_MLP_ENDS = (
    "post_feedforward_layernorm",
    "post_mlp_layernorm",
    "mlp.dense_4h_to_h",
    "mlp",
    "block_sparse_moe",
    "feed_forward",
    "fc2",
)


_DOWN_PROJECTIONS = ("mlp.down_proj", "mlp.c_proj", "mlp.dense_4h_to_h", "mlp.fc_out", "fc2")


class _Ids(nn.Module):
    """Where a pass shows its token ids, as a TransformerBridge's `embed` does."""

    def __init__(self) -> None:
        super().__init__()
        self.hook_in = HookPoint()

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Int[Tensor, "batch pos"]:
        return self.hook_in(tokens)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hook_resid_pre, self.hook_resid_post = HookPoint(), HookPoint()


class _Neurons(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hook_post = HookPoint()


def _copying_route(joint: nn.Module, edit: Edit) -> Route:
    """XLM writes to its stream, which must change neither a cache nor a backward hook's view."""
    return Route(joint, after=lambda stream: edit(stream).clone())


class GeneralBridge(HookedRootModule):
    """It gives logits, or if the model has no language-model head, its last hidden states.

    Every model has `hook_embed` and each block's `hook_resid_pre` and `hook_resid_post`. A causal
    one also has `hook_pos_embed`, `attn.hook_q`, `_k`, `_v` and `_z`, `hook_attn_out`,
    `mlp.hook_post` and `hook_mlp_out`, as far as their modules are found.
    """

    is_general = True
    _weights_processed = False

    @torch.no_grad()
    def __init__(self, weights: Any, tokenizer: Any, name: str) -> None:
        super().__init__()
        with replaced((module, "training", False) for module in weights.modules()):
            found = survey(weights, name)
        config, table = weights.config.get_text_config(), position_table(weights)
        n_heads = getattr(config, "num_attention_heads", None) or 1
        predicts = weights.get_output_embeddings() is not None
        self.cfg = SimpleNamespace(
            model_name=name,
            n_layers=len(found.blocks),
            d_model=found.width,
            d_mlp=getattr(config, "intermediate_size", None),
            n_heads=n_heads,
            d_head=getattr(config, "head_dim", None) or found.width // n_heads,
            d_vocab=config.vocab_size,
            n_ctx=context_length(weights, tokenizer),
            attention_dir="causal" if found.causal else "bidirectional",
            positional_embedding_type="rotary" if table is None else "standard",
            attn_only=False,
            # A decoder that was made to look both ways was not trained to fill a mask.
            has_head=predicts and found.causal != anatomy.is_masked(weights.config),
            reads_padding=found.reads_padding,
        )
        self.tokenizer, self.embed, self.hook_embed = tokenizer, _Ids(), HookPoint()
        self.blocks: Any = nn.ModuleList(_Block() for _ in found.blocks)
        self._entered: list[int] = []  # for each pass under way, the blocks that it has entered
        self._routes = [Route(weights.get_input_embeddings(), after=self.hook_embed)]
        if found.joints:
            edits = [*[self._enter] * len(found.blocks), self._leave]
            self._routes += map(_copying_route, found.joints, edits)
        else:
            self._routes += [
                Route(b, self._enter, self._leave) for b in dict.fromkeys(found.blocks)
            ]
        guesses = self._inside(found.blocks, table) if found.causal and self.cfg.has_head else []
        self.setup()  # first, since it names every module that it finds
        self.original_model = weights
        for routes in guesses:
            self._keep_if_sound(routes)

    def _inside(self, blocks: list[nn.Module], table: nn.Module | None) -> list[list[Route]]:
        """Add the hook points that patterns need, and give the routes of each sort."""
        positions, heads, mlps, neurons = [], [], [], []
        if table is not None:
            self.hook_pos_embed = HookPoint()
            positions.append(Route(table, after=self.hook_pos_embed))
        for ours, theirs in zip(self.blocks, blocks, strict=True):
            if (attention := part_named(theirs, *_ATTENTION)) is not None:
                ours.attn = Heads(attention, self.cfg.n_heads, self.cfg.d_head)
                ours.hook_attn_out = HookPoint()
                heads += ours.attn.routes(ours.hook_attn_out)
            if (end := part_named(theirs, *_MLP_ENDS)) is not None:
                ours.hook_mlp_out = HookPoint()
                mlps.append(Route(end, after=ours.hook_mlp_out))
            if (down := part_named(theirs, *_DOWN_PROJECTIONS)) is not None:
                ours.mlp = _Neurons()
                neurons.append(Route(down, before=ours.mlp.hook_post))
        return [positions, heads, mlps, neurons]

    def _keep_if_sound(self, routes: list[Route]) -> None:
        """They must not break the pass, and what an MLP's hook gives must be added as it is."""
        before, last = self._routes, self.cfg.n_layers - 1
        self._routes = before + routes
        tokens = trial_tokens(self.cfg.d_vocab, anatomy.device_of(self))[0, :1].expand(3, 1)
        scale = torch.tensor([0, 0.5, 1])[:, None, None]
        mlp, stream = anatomy.MLP_OUTPUT.format(last), anatomy.RESID_POST.format(last)
        scaling = Tap(
            mlp, Stage.EDIT, lambda out: (out.view(3, 1, -1) * scale.to(out)).view_as(out)
        )
        try:
            with undisturbed(self):
                edits = [scaling] if mlp in self.hook_dict else []
                off, half, on = activations(self, tokens, [stream], edits=edits)[stream]
            sound = anatomy.agree(half, (off + on) / 2, anatomy.dtype_of(self))
        except (RuntimeError, TypeError, ValueError, AttributeError):
            sound = False
        if not sound:
            self._routes = before

    def _enter(self, stream: Float[Tensor, "batch pos d_model"]) -> Tensor:
        # Some models alter the stream between blocks, and Hugging Face's states include that.
        if layer := self._entered[-1]:
            stream = self.blocks[layer - 1].hook_resid_post(stream)
        self._entered[-1] += 1
        return self.blocks[layer].hook_resid_pre(stream)

    def _leave(self, stream: Float[Tensor, "batch pos d_model"]) -> Tensor:
        is_last = self._entered[-1] == len(self.blocks)
        return self.blocks[-1].hook_resid_post(stream) if is_last else stream

    @contextmanager
    def _joined(self) -> Iterator[None]:
        """A hook may run the model in the middle of a pass, when the routes are there already."""
        depth = len(self._entered)

        def end() -> None:
            del self._entered[depth:]

        with undoing(end), replaced([] if depth else changes_for(self._routes)):
            self._entered.append(0)
            yield

    def forward(self, tokens: Int[Tensor, "batch pos"] | str, **options: Any) -> Tensor:
        """`options`, such as `attention_mask`, go to the Hugging Face model."""
        ids = self.embed(self.to_tokens(tokens) if isinstance(tokens, str) else tokens)
        if self.cfg.attention_dir != "causal":
            options.pop("use_cache", None)
        with self._joined():
            return self.original_model(ids, **options)[0].to(ids.device)

    def to_tokens(self, text: str) -> Int[Tensor, "1 pos"]:
        """The text's ids, between the special tokens that the model expects."""
        vocabulary = vocabulary_of(self)
        before, after = special_tokens(self, bool(vocabulary.special.opening))
        (ids,) = vocabulary.cutter(literal=False).ids([vocabulary.cased(text)])
        return torch.tensor([[*before, *ids, *after]], device=anatomy.device_of(self))

    def to_str_tokens(self, tokens: Int[Tensor, "*batch pos"]) -> list[str]:
        """The text of each id."""
        return [vocabulary_of(self).texts[token_id] for token_id in tokens.flatten().tolist()]
