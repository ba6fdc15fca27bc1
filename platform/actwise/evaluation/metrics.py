"""The held-out metrics that reports show, and which way is better."""

from collections.abc import Mapping
from typing import Any

METRICS = {
    "combined": "Combined {:.1f}",
    "inform": "Inform {:.1f}",
    "success": "Success {:.1f}",
    "match": "Match {:.1f}",
    "success_f1": "SuccF1 {:.1f}",
    "bleu": "BLEU {:.2f}",
    "joint_goal_accuracy": "joint goal accuracy {:.1f}",
    "copied_values": "values copied exactly {:.1f}",
    "token_nll": "token NLL {:.3f}",
    "act_f1": "act F1 {:.3f}",
    "tag_f1": "tag F1 {:.3f}",
    "selection_accuracy": "selection accuracy {:.1%}",
    "inference_accuracy": "inference accuracy {:.1f}",
    "knowledge_accuracy": "knowledge accuracy {:.1%}",
    "latents_used": "{:.1f} latents in use",
    "perplexity": "perplexity {:.1f}",
    "draft_perplexity": "draft perplexity {:.1f}",
    "p_ent": "p.Ent {:.1f}",
    "p_ctd": "p.Ctd {:.1f}",
    "delta_p": "their difference {:.1f}",
    "bleu_2": "BLEU-2 {:.2f}",
    "bleu_4": "BLEU-4 {:.2f}",
    "nist_4": "NIST-4 {:.2f}",
    "unigram_f1": "unigram F1 {:.3f}",
    "distinct_1": "Distinct-1 {:.3f}",
    "distinct_2": "Distinct-2 {:.3f}",
    "recall_1_of_10": "recall 1 of 10 {:.1%}",
    "c_score": "C.Score {:.2f}",
    "reply_length": "{:.1f} words a reply",
}
"""Each one's wording, the most telling first."""
_LOWER_IS_BETTER = ("loss", "nll", "perplexity")


def as_error(name: str, value: float) -> float:
    """The value, signed so that lower is better."""
    return value if name.endswith(_LOWER_IS_BETTER) else -value


def describe(metrics: Mapping[str, Any], prefix: str = "") -> str:
    values = {form: metrics.get(prefix + name) for name, form in METRICS.items()}
    text = ", ".join(form.format(value) for form, value in values.items() if value is not None)
    if "gold" in metrics:
        text += f" (gold inputs: {', '.join(metrics['gold']) or 'none'})"
    return text
