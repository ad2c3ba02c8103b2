"""What gpqa_diamond.yaml calls to turn the data set's rows into multiple-choice questions."""

import random
from typing import Any

_SEED = 3407
_RIGHT = "Correct Answer"
_OPTIONS = (_RIGHT, "Incorrect Answer 1", "Incorrect Answer 2", "Incorrect Answer 3")


def shuffled_twice(dataset: Any) -> Any:
    """Each question twice, with its options in a new order, which evens out a liking for one position."""
    chance, questions = random.Random(_SEED), []
    for row in [*dataset, *dataset]:
        order = chance.sample(_OPTIONS, len(_OPTIONS))
        options = [str(row[column]).strip() for column in order]
        questions.append(
            {"question": row["Question"].strip(), "options": options, "letter": "ABCD"[order.index(_RIGHT)]}
        )
    return type(dataset).from_list(questions)
