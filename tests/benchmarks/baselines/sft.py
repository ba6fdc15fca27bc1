"""TRL's SFTTrainer on the assistant's turns, with dialogs of like length batched together.

    python tests/benchmarks/baselines/sft.py DIALOGS.jsonl --batch 8 --micro 2 --steps 4 --lora 16

It needs `trl`. `--batch` counts dialogs, and an example is one reply.
"""

import argparse
import json
import resource
import tempfile
import time

import datasets
import peft
import torch
import transformers
import trl

TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.role != 'assistant' %}{{ message.content + '<|im_end|>' }}{% else %}"
    "{% generation %}{{ message.content + '<|im_end|>' }}{% endgeneration %}"
    "{% endif %}{{ '\\n' }}{% endfor %}"
)


class Clocked(trl.SFTTrainer):
    replies, began = 0, None

    def training_step(self, model, inputs, *others):
        if self.state.global_step:  # The first step warms up.
            self.began = self.began or time.perf_counter()
            self.replies += ((inputs["labels"] >= 0).int().diff() > 0).sum().item()
        return super().training_step(model, inputs, *others)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialogs")
    parser.add_argument("--backbone", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--micro", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--lora", type=int, default=0)
    parser.add_argument("--fp32", action="store_true")
    flags = parser.parse_args()
    dialogs = datasets.Dataset.from_json(flags.dialogs).shuffle(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.backbone, chat_template=TEMPLATE)
    with tempfile.TemporaryDirectory() as folder:
        settings = trl.SFTConfig(
            output_dir=folder,
            assistant_only_loss=True,
            bf16=not flags.fp32,
            disable_tqdm=True,
            gradient_accumulation_steps=flags.batch // flags.micro,
            gradient_checkpointing=False,
            max_length=None,
            model_init_kwargs={"dtype": "float32"},
            num_train_epochs=1,
            optim="adamw_torch_fused",
            per_device_train_batch_size=flags.micro,
            report_to=[],
            save_strategy="no",
            train_sampling_strategy="group_by_length",
            use_cpu=not torch.cuda.is_available(),
        )
        adapters = flags.lora and peft.LoraConfig(r=flags.lora, target_modules="all-linear")
        trainer = Clocked(
            flags.backbone,
            settings,
            train_dataset=dialogs.take(flags.batch * (flags.steps + 1)),
            processing_class=tokenizer,
            peft_config=adapters or None,
        )
        trainer.train()
    speed = trainer.replies / (time.perf_counter() - trainer.began)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(json.dumps({"examples_per_second": speed, "peak_host_gb": memory}))


if __name__ == "__main__":
    main()
