"""A reader for records with a question and an answer."""

from actwise.corpus.dialog import Dialog, Message
from actwise.corpus.formats import reader


@reader("faq", keys="question answer")
def faq(record, origin):
    return Dialog([Message("user", record["question"]), Message("assistant", record["answer"])])
