"""What a run starts from: a Transformers backbone, or another run's model."""

import functools

from tokenizers import Tokenizer

from actwise.corpus.acts import Taxonomy
from actwise.engine.checkpoints import model_folder
from actwise.errors import UserError
from actwise.model import hub
from actwise.model.spec import TOKENIZER, WEIGHTS, ModelSpec
from actwise.shards.tokenizer import load_tokenizer, read_tokenizer
from actwise.storage import Location
from actwise.training.config import PretrainConfig

_MARKERS = ("[unused0]", "[unused1]", "[unused2]", "[MASK]", "[SEP]")


class InitialModel:
    def __init__(self, config: PretrainConfig) -> None:
        self.folder = model_folder(config.model) if config.model else None
        self.name = str(self.folder or config.backbone)
        self.spec = ModelSpec.read(self.folder) if self.folder else None
        self.config = self.spec.config if self.spec else hub.read_config(self.name)
        self.acts: list[str] | None = None
        """The acts to go on with: those that the model was trained on, unless --acts has others."""
        if self.spec and self.spec.options.get("knows_acts", True):
            listed = Taxonomy.load(config.acts).acts
            is_replaced = listed not in (self.spec.acts, Taxonomy.load().acts)
            self.acts = None if is_replaced else self.spec.acts

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.folder / TOKENIZER) if self.folder else load_tokenizer(self.name)

    def weights(self) -> Location:
        return self.folder / WEIGHTS if self.folder else Location.of(hub.fetch(self.name, WEIGHTS))

    def markers(self) -> tuple[int, int]:
        """The ids that open and close a turn, which no text is ever tokenized into."""
        if self.spec:
            return self.spec.bos, self.spec.eos
        names = ("<|endoftext|>",) * 2 if self.config.family == "gpt2" else _MARKERS
        ids = [found for name in names if (found := self.tokenizer.token_to_id(name)) is not None]
        if len(ids) < 2:
            raise UserError(
                f"The tokenizer of {self.name} needs the tokens {', '.join(names[:2])}."
            )
        return ids[0], ids[1]
