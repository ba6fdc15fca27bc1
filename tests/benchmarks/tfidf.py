"""Act F1 of a TF-IDF logistic regression, with a run's own labels and validation replies.

    python -m tests.benchmarks.tfidf RUN

Its features and regularisation are chosen on those validation replies, which favours it.
"""

import itertools
import json
import sys

import numpy as np
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score

from actwise.batches.sampling import Split
from actwise.shards.reading import Shards
from actwise.storage import Location
from actwise.training.run import RunRecord


def labeled(split, examples, acts):
    """The last turn, the one before, and the whole history as token ids, with the reply's acts."""
    texts, targets = [], []
    for turns, replies, _ in split.read(split.held_out(examples), None):
        words = [" ".join(map(str, turn.tokens)) for turn in turns]
        for at in replies:
            if turns[at].acts:
                texts.append((words[at - 1], words[at - 2] if at > 1 else "", " ".join(words[:at])))
                targets.append([act in turns[at].acts for act in range(acts)])
    return list(zip(*texts)), np.array(targets)


def main():
    run = Location.of(sys.argv[1])
    record = RunRecord.read(run)
    shards, settings = Shards(record.shard_folders(run)), record.settings
    acts = len(shards.manifests[0].acts)
    train = Split(shards, "train", settings["labeled_ratio"], settings["seed"])
    texts, targets = labeled(train, sys.maxsize, acts)
    valid_texts, valid_targets = labeled(Split(shards, "valid"), settings["valid_examples"], acts)
    fitted = [
        TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(t) for t in texts
    ]
    features = [[v.transform(t) for v, t in zip(fitted, each)] for each in (texts, valid_texts)]
    scores = {}
    for fields, inverse_penalty in itertools.product((1, 2, 3), (3, 10)):
        x, valid_x = (hstack(parts[:fields]).tocsr() for parts in features)
        predicted = np.zeros_like(valid_targets)
        for act in np.flatnonzero(targets.any(0)):
            model = LogisticRegression(C=inverse_penalty, solver="liblinear", dual=True)
            predicted[:, act] = model.fit(x, targets[:, act]).predict(valid_x)
        scores[f"{fields} fields, C={inverse_penalty}"] = f1_score(
            valid_targets, predicted, average="micro"
        )
    print(json.dumps({"labeled_examples": len(targets), "act_f1": max(scores.values()), **scores}))


if __name__ == "__main__":
    main()
