"""A toy model of each family that Transformers' own classes run."""

import tokenizers
import torch
import transformers

CHATML = (
    "{% for m in messages %}{% if loop.first and m.role != 'system' %}"
    "<|im_start|>system\nBe brief.<|im_end|>\n{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TEMPLATES = {
    "chatml": CHATML,
    # The reply to come opens with an empty reasoning block, which earlier replies lack.
    "reasoning": CHATML.replace("assistant\n", "assistant\n<think>\n\n</think>\n\n"),
    # The user must begin, and a system prompt goes into the user's first turn.
    "alternating": (
        "<s>{% set system = messages[0].content if messages[0].role == 'system' %}"
        "{% for m in messages[1 if system else 0:] %}"
        "{% if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('') }}{% endif %}"
        "<|im_start|>{{ m.role }}\n{% if loop.first and system %}{{ system }}</s>{% endif %}"
        "{{ m.content }}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    "none": None,
}
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_DECODER = SIZES | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
_ENCODER = SIZES | {"intermediate_size": 48, "max_position_embeddings": 514}
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "llama": _DECODER | {"tie_word_embeddings": False},
    "mistral": _DECODER | {"sliding_window": 5},
    "qwen2": _DECODER | _WINDOWS | {"use_sliding_window": True, "sliding_window": 5},
    "qwen3": _DECODER | {"head_dim": 16, "tie_word_embeddings": True},
    "smollm3": _DECODER | {"no_rope_layers": [1, 0]},
    "gemma": _DECODER,
    "gemma3_text": _DECODER | _WINDOWS | {"sliding_window": 5, "query_pre_attn_scalar": 3},
}
ENCODERS = {
    "roberta": _ENCODER | {"type_vocab_size": 1},
    "xlm-roberta": _ENCODER | {"type_vocab_size": 1},
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
    "mpnet": _ENCODER,
    "modernbert": _ENCODER
    | _WINDOWS
    | {"local_attention": 6, "cls_token_id": 0, "sep_token_id": 2},
}
NATIVE = {"bert": _ENCODER, "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4}}
"""These go through Transformers only under --lora."""


def write(folder, kind, corpora, template="chatml", head_dim=None, **saving):
    """Random weights, and a byte-level tokenizer that is trained on the files' text."""
    special = ["<s>", "<pad>", "</s>", "<|im_start|>", "<|im_end|>"]
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train(list(map(str, corpora)), 420, show_progress=False, special_tokens=special)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATES[template],
    )
    tokenizer.save_pretrained(folder)
    ids = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    # As in Qwen, the table has rows that no token uses.
    sizes = (DECODERS | ENCODERS | NATIVE)[kind] | {"vocab_size": len(tokenizer) + 3}
    sizes |= {"head_dim": head_dim} if head_dim else {}
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.1, **sizes, **ids)
    torch.manual_seed(0)
    auto = transformers.AutoModelForMaskedLM
    auto = transformers.AutoModelForCausalLM if kind in (*DECODERS, "gpt2") else auto
    auto.from_config(config).save_pretrained(folder, **saving)
    return str(folder)
