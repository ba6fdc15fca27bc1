"""How held-out figures are worded."""

from collections.abc import Mapping
from typing import Any

_FIGURES = {
    "combined": "Combined {:.1f}",
    "inform": "Inform {:.1f}",
    "success": "Success {:.1f}",
    "match": "Match {:.1f}",
    "success_f1": "SuccF1 {:.1f}",
    "bleu": "BLEU {:.2f}",
    "joint_goal_accuracy": "joint goal accuracy {:.1f}",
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
_GAPS = {
    "missing_dialogs": "Dialogs with no prediction, counted as failed",
    "missing_turns": "Dialogs with too few turns, the others counted as empty",
    "extra_turns": "Dialogs with too many turns, the others ignored",
    "unknown_dialogs": "Predicted dialogs that are not in this split, ignored",
}


def describe(figures: Mapping[str, Any], prefix: str = "") -> str:
    values = {form: figures.get(prefix + name) for name, form in _FIGURES.items()}
    text = ", ".join(form.format(value) for form, value in values.items() if value is not None)
    return text + (
        f" (gold inputs: {', '.join(figures['gold']) or 'none'})" if "gold" in figures else ""
    )


def tagger_summary(report: Mapping[str, Any]) -> list[str]:
    return [
        f"The tagger's F1 on {figures['turns']:,} held-out {side} turns: {_f1(figures)}"
        for side, figures in report.items()
    ]


def tagger_report(report: Mapping[str, Any]) -> str:
    lines = []
    for summary, figures in zip(tagger_summary(report), report.values()):
        lines += ["", summary]
        lines += [
            f"  {act:20}{_f1(f)}  {f['turns']:6,} turns" for act, f in figures["acts"].items()
        ]
        lines += [
            "  {true} was tagged {tagged} in {turns:,} turns".format(**confusion)
            for confusion in figures["confusions"]
        ]
        bins = (
            f"{b['probability']:.0%} is right {b['accuracy']:.0%}" for b in figures["calibration"]
        )
        lines.append(f"  Calibration error {figures['calibration_error']:.3f}: {', '.join(bins)}")
    return "\n".join(lines)


def _f1(figures: Mapping[str, Any]) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(figures["f1"], *figures["interval"])


def task_report(report: Mapping[str, Any]) -> str:
    lines = [f"{report['dialogs']:,} {report['split']} dialogs, {report['scorer']} scorer:"]
    lines.append(describe(report))
    for name in (key.removeprefix("inform/") for key in report if key.startswith("inform/")):
        rates = report[f"inform/{name}"], report[f"success/{name}"]
        lines.append("  {:12}Inform {:5.1f}  Success {:5.1f}".format(name, *rates))
    for gap, wording in _GAPS.items():
        if ids := list(report[gap]):
            lines.append(f"{wording}: {len(ids)} ({', '.join(ids[:3])}{', ...' * (len(ids) > 3)})")
    return "\n".join([*lines, *report["notes"]])
