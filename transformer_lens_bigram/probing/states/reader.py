"""Getting word states: from the cache if they are there, and otherwise from the model."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm.auto import tqdm

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.errors import InputError, require_whole_numbers
from transformer_lens_bigram.model import residuals
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import hook_names
from transformer_lens_bigram.model.identity import identify
from transformer_lens_bigram.model.tokens.unknown import unknown_notes
from transformer_lens_bigram.model.tokens.vocabulary import vocabulary_of
from transformer_lens_bigram.probing.states.cache_files import CacheFile, plan_files
from transformer_lens_bigram.probing.states.extraction import Extractor
from transformer_lens_bigram.probing.states.float16 import Float16States
from transformer_lens_bigram.probing.states.word_states import Origin, WordStates
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike, writing_to
from transformer_lens_bigram.storage.cache import scratch_folder, states_folder
from transformer_lens_bigram.storage.locks import locked
from transformer_lens_bigram.treebank.alignment import Aligned, align
from transformer_lens_bigram.treebank.sentence import Sentence, Sentences, as_sentences

logger = logging.getLogger(__name__)

MOST_WORDS = 1000  # a sentence's distances grow with the square of its length
_FEW_MERGED = 0.01
_WORTH_SAYING = 10**7  # bytes

Cache = PathLike | bool | None
Layers = int | Iterable[int] | None
Readable = Sentences | WordStates


@borrows_model
def word_states(
    model: Model,
    sentences: Sentences,
    *,
    layers: Layers = None,
    bos: bool = True,
    cache: Cache = None,
    progress: bool = False,
) -> WordStates:
    """Each word's residual stream at each layer, as the mean over the word's tokens.

    States are kept on disk, and reused for the same weights and tokens.

    Args:
        model: A masked or causal model.
        sentences: A list of `Sentence`s, of lists of words, or of texts with spaces between words.
        layers: The layers to keep, by default all. Layer k is the stream after k blocks.
        bos: Whether a causal model reads a beginning-of-sequence token first.
        cache: Their folder, None for the usual one, or False to delete them with the result.
        progress: Whether to show progress bars.
    """
    reader = StateReader(model, bos=bos, cache=cache, progress=progress)
    return reader.read([sentences], checked_layers(model, layers))[0]


def checked_layers(model: Model, layers: Layers) -> list[int]:
    most = model.cfg.n_layers
    return require_whole_numbers("layers", range(most + 1) if layers is None else layers, most=most)


class StateReader:
    """A model as it is now, and the folder that its states go to."""

    def __init__(self, model: Model, *, bos: bool, cache: Cache, progress: bool) -> None:
        residuals.require_readable(model)
        self._model, self._progress = model, progress
        chosen = None if isinstance(cache, bool) else cache
        # What a hook does cannot be hashed, so states made under one are never reused.
        hooks, self._temporary = hook_names(model), cache is False
        scratch: TemporaryDirectory[str] | None
        if self._temporary:
            scratch = TemporaryDirectory(prefix="tl-bigram-", ignore_cleanup_errors=True)
        else:
            scratch = scratch_folder(chosen) if hooks else None
        self._folder = Path(scratch.name) if scratch else states_folder(chosen)
        with writing_to(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
        special = residuals.special_tokens(model, bool(bos))
        self.origin = Origin(identify(model), special, hooks, scratch)

    def read(
        self, sets: Sequence[Readable], layers: list[int], *, with_trees: bool = False
    ) -> list[WordStates]:
        """The states of each set of sentences, once the space for them all has been checked."""
        ready, plans = {}, {}
        for place, given in enumerate(sets):
            if isinstance(given, WordStates):
                as_sentences(given.sentences, with_trees=with_trees)
                ready[place] = self._accepted(given).of_layers(layers)
            else:
                sentences = as_sentences(given, with_trees=with_trees)
                usable, skipped = self._tokenised(sentences)
                plans[place] = sentences, plan_files(usable, self._folder, self.origin), skipped
        found = self._states_of([file for _, files, _ in plans.values() for file in files], layers)
        for place, (sentences, files, skipped) in plans.items():
            stored = [(file.members, file.tokens, found[file.path]) for file in files]
            ready[place] = WordStates(sentences, layers, stored, skipped, self.origin)
            if (share := ready[place].merged_share) > _FEW_MERGED:
                logger.warning(
                    "%.0f%% of the words have just the tokens of the word before, so no probe can "
                    "tell the two apart. --spaced (spaced=True) reads them with spaces between.",
                    100 * share,
                )
            for note in unknown_notes(ready[place].unknown_share, "the words"):
                logger.warning(note)
        return [ready[place] for place in range(len(sets))]

    def _accepted(self, states: WordStates) -> WordStates:
        theirs, ours = states.origin, self.origin
        theirs.model.require_same_streams(ours.model, "These states", exactly=True)
        if theirs.special_tokens != ours.special_tokens:
            raise InputError("These states were made with another bos=. Give the same to both.")
        return states

    @seldom_collecting()
    def _tokenised(self, sentences: list[Sentence]) -> tuple[dict[int, Aligned], dict[int, str]]:
        usable, skipped, context = {}, {}, self._model.cfg.n_ctx
        for index, found in enumerate(align(vocabulary_of(self._model), sentences)):
            if isinstance(found, str):
                skipped[index] = found
                continue
            framed = found.between(*self.origin.special_tokens)
            if (size := len(framed.ids)) > context:
                skipped[index] = f"its {size} tokens pass the model's context of {context}"
            elif len(framed.ranges) > MOST_WORDS:
                skipped[index] = f"it has more than the limit of {MOST_WORDS:,} words"
            else:
                usable[index] = framed
        if skipped:
            named = [f"{sentences[index]}: {why}." for index, why in list(skipped.items())[:3]]
            logger.warning(
                "Skipped %d of %d sentences. %s", len(skipped), len(sentences), " ".join(named)
            )
        return usable, skipped

    def _states_of(self, files: list[CacheFile], layers: list[int]) -> dict[Path, Float16States]:
        found, missing, added = {}, [], 0
        for file in {file.path: file for file in files}.values():
            stored = file.stored(self._model)
            if lacking := {*layers} - {*(stored.layers if stored else ())}:
                missing.append(file)
                added += file.words * len(lacking)
            elif stored:
                found[file.path] = stored
            del stored  # or its mapping would keep the old file on Windows
        if missing:
            self._require_space(added * (2 * self._model.cfg.d_model + 1))
            found |= self._extracted(missing, layers)
        return found

    def _extracted(self, files: list[CacheFile], layers: list[int]) -> dict[Path, Float16States]:
        """Runs that share a cache share the work: each passes over what another has in hand."""
        model, found = self._model, dict[Path, Float16States]()
        extractor = Extractor(model, [ids for file in files for ids in file.tokens])
        total = sum(file.words for file in files)
        saving: dict[Path, Future[Float16States]] = {}

        def finish_saving() -> None:
            while saving:
                path, future = saving.popitem()
                found[path] = future.result()
            saving_lock.close()

        with (
            progress_bar(self._progress, total=total, desc="States", unit="word") as bar,
            ExitStack() as saving_lock,
            ThreadPoolExecutor(1) as disk,  # one file is written while the model fills the next
        ):
            for wait, file in product((False, True), files):
                if wait:  # never while holding a lock that the other run may want
                    finish_saving()
                if file.path in found:
                    continue
                with ExitStack() as lock:
                    if not lock.enter_context(locked(file.path, wait=wait)):
                        continue
                    stored = file.stored(model)
                    wanted = sorted({*layers, *(stored.layers if stored else ())})
                    if stored and stored.layers == wanted:
                        found[file.path] = stored
                        bar.update(file.words)
                        continue
                    del stored  # as above
                    states = file.extract(model, wanted, extractor, bar)
                    finish_saving()
                    saving_lock.enter_context(lock.pop_all())
                    saving[file.path] = disk.submit(file.save, states, self.origin)
            finish_saving()
        return found

    def _require_space(self, needed: int) -> None:
        free = shutil.disk_usage(self._folder).free
        space = f"Word states need {tqdm.format_sizeof(needed, 'B')} in {self._folder}"
        if needed > free:
            option = "the variable TMPDIR" if self._temporary else "--cache (cache=)"
            raise InputError(
                f"{space}, which has {tqdm.format_sizeof(free, 'B')} free. Choose another folder "
                f"with {option}, or make room; tl-bigram cache --clear removes earlier states."
            )
        level = logging.WARNING if self._progress or needed > _WORTH_SAYING else logging.INFO
        kept = "until this run ends" if self.origin.scratch else "until tl-bigram cache --clear"
        logger.log(level, "%s, %s.", space, kept)
