"""Tags turns with scikit-learn, from TF-IDF, from frozen MiniLM embeddings, and from both.

    python tests/benchmarks/baselines/tagger.py TRAIN.jsonl TEST.jsonl

Each speaker has a classifier, which reads a turn and, at half the weight, the one before.
It prints each speaker's micro-F1 for each kind of features, and the best of them.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MultiLabelBinarizer, normalize

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def turns_of(path, split):
    for record in map(json.loads, Path(path).read_text("utf-8").splitlines()):
        earlier = ["", *(message["content"] for message in record["messages"])]
        for message, previous in zip(record["messages"], earlier):
            yield {"acts": [], **message, "previous": previous, "split": split}


def embedder(texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    model, means = transformers.AutoModel.from_pretrained(MINILM), {}
    for some in np.array_split(sorted({*texts}, key=len), len(texts) // 100 + 1):
        inputs = tokenizer(some.tolist(), padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            sums = (inputs["attention_mask"][:, None].float() @ model(**inputs)[0])[:, 0]
        means |= dict(zip(some, normalize(sums.numpy())))
    return lambda column: sparse.csr_array(np.stack([means[text] for text in column]))


def score(features, turns):
    labels, is_train = (
        MultiLabelBinarizer().fit_transform(turns.acts),
        turns.split.values == "train",
    )
    regression = LogisticRegression(C=100, class_weight="balanced", solver="liblinear")
    classifier = OneVsRestClassifier(regression).fit(features[is_train], labels[is_train])
    probabilities = classifier.predict_proba(features[~is_train])
    threshold = np.minimum(probabilities.max(1, keepdims=True), 0.5)
    return f1_score(labels[~is_train], probabilities >= threshold, average="micro")


def main(train, test):
    turns = pd.DataFrame([*turns_of(train, "train"), *turns_of(test, "test")])
    tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\w+|[?!]")
    tfidf.fit(turns.content[turns.split == "train"])
    labeled, found = turns[turns.acts.map(bool)], {}
    embed = embedder([*labeled.content, *labeled.previous])
    for role, own in labeled.groupby("role"):
        words, vectors = (
            [of(own.content), of(own.previous) / 2] for of in (tfidf.transform, embed)
        )
        kinds = {"tfidf": words, "embeddings": vectors, "both": words + vectors}
        scores = {kind: score(sparse.hstack(parts, "csr"), own) for kind, parts in kinds.items()}
        found[role] = scores | {"best": max(scores.values())}
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
