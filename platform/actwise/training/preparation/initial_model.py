"""What a run starts from: a Transformers backbone, or another run's model."""

import dataclasses
import functools

from tokenizers import Tokenizer

from actwise.batches.chat_template import ChatTemplate
from actwise.corpus.acts import Taxonomy
from actwise.engine.checkpoints import model_folder
from actwise.errors import UserError
from actwise.model import hub
from actwise.model.spec import TOKENIZER, ModelSpec, weight_files
from actwise.shards.tokenizer import load_tokenizer, read_tokenizer
from actwise.storage import Location
from actwise.training.config import PretrainConfig

_MARKERS = {
    "bert": ("[unused0]", "[unused1]", "[unused2]", "[MASK]", "[SEP]", "<s>", "</s>"),
    "encoder": ("[CLS]", "[SEP]", "<s>", "</s>", "<bos>", "<eos>"),
    "gpt2": ("<|endoftext|>",) * 2,
}
"""The first two that the tokenizer has open and close a turn."""


class InitialModel:
    def __init__(self, config: PretrainConfig) -> None:
        self.folder = model_folder(config.model) if config.model else None
        self.name = str(self.folder or config.backbone)
        self.spec = ModelSpec.read(self.folder) if self.folder else None
        found = self.spec.config if self.spec else hub.read_config(self.name, bool(config.lora))
        if config.lora and not found.transformers:
            raise UserError(f"{self.name} was trained whole on the native stack. Leave --lora out.")
        self.config = dataclasses.replace(found, lora_rank=config.lora)
        if found.transformers and not self.spec:
            text_tokens = min(found.vocab_size, self.tokenizer.get_vocab_size())
            self.config = dataclasses.replace(self.config, first_marker=text_tokens)
        self.acts: list[str] | None = None
        """The acts to go on with: those that the model was trained on, unless --acts has others."""
        if self.spec and self.spec.options.get("knows_acts", True):
            listed = Taxonomy.load(config.acts).acts
            is_replaced = listed not in (self.spec.acts, Taxonomy.load().acts)
            self.acts = None if is_replaced else self.spec.acts

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.folder / TOKENIZER) if self.folder else load_tokenizer(self.name)

    @functools.cached_property
    def chat_template(self) -> ChatTemplate | None:
        if self.spec or self.config.family != "decoder":
            return self.spec.chat_template if self.spec else None
        from actwise.model.chat_templates import read_chat_template

        return read_chat_template(self.name, self.tokenizer, self.config.max_positions)

    def weights(self) -> list[Location]:
        if self.folder:
            return weight_files(self.folder)
        return list(map(Location.of, hub.fetch_weights(self.name)))

    def stage(self, folder: Location) -> None:
        """Write the weights to start from, with an earlier run's adapters merged into them."""
        if not (self.spec and self.spec.config.lora_rank):
            for number, file in enumerate(self.weights()):
                file.copy_to(folder / f"{number}.safetensors")
            return
        from actwise.inference.loading import read_tensors
        from actwise.model import files, lora

        tensors = lora.merged(read_tensors(self.weights()), self.spec)
        for number, group in enumerate(files.in_files((t, t[1].numel()) for t in tensors)):
            copies = {name: tensor.clone() for name, tensor in group}  # Two may share their memory.
            files.write_tensors(copies, folder / f"{number}.safetensors")

    def markers(self) -> tuple[int, int]:
        """The ids that open and close a turn, which no text is ever tokenized into."""
        if self.spec:
            return self.spec.bos, self.spec.eos
        if self.chat_template:
            return self.chat_template.end, self.chat_template.end
        names = _MARKERS[self.config.family]
        ids = [found for name in names if (found := self.tokenizer.token_to_id(name)) is not None]
        if len(ids) < 2:
            raise UserError(
                f"The tokenizer of {self.name} needs the tokens {', '.join(names[:2])}."
            )
        return ids[0], ids[1]
