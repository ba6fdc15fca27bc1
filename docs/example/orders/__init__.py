"""A task: one JSON file of orders, each a request, an answer and the state."""

from actwise.tasks.base import Task
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.files import document


class Orders(Task):
    def read(self, files, options):
        orders = document(files.data[0])
        dialogs = [
            TaskDialog(str(number), [Exchange(said, answer, {"order": state}, said=(said, answer))])
            for number, (said, answer, state) in enumerate(orders)
        ]
        slots = sorted({slot for *_, state in orders for slot in state})
        return dialogs, Domain("orders", {"order": slots})
