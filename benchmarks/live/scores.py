"""Comparing a result with its answer. What is kept of the comparison holds no text and no label."""

from bisect import bisect_left, bisect_right


def counts(given, answer):
    """For one task. `given` is None if it failed, and then none of its values was found."""
    values = {} if given is None else _values(given)
    labelled = _values(answer)
    outcome = "right" if _leaves(given) == _leaves(answer) else "wrong"
    return {
        "outcome": "failed" if given is None else outcome,
        "labelled": len(labelled),
        "given": len(values),
        "matched": len(values.items() & labelled.items()),
        "invented": len(values.keys() - labelled.keys()),
    }


def judged_fields(given, answer, evidence):
    """For each field: whether it is right, what its evidence says, and whether it is null."""
    expected = _leaves(answer)
    return [
        {
            "right": pointer in expected and expected[pointer] == value,
            "null": value is None,
            "spans": len(evidence[pointer].spans),
            "probability": evidence[pointer].probability and round(evidence[pointer].probability, 5),
        }
        for pointer, value in _leaves(given).items()
    ]


def precision_recall_f1(totals):
    precision = totals["matched"] / totals["given"] if totals["given"] else None
    f1 = 2 * totals["matched"] / (totals["given"] + totals["labelled"])
    return precision, totals["matched"] / totals["labelled"], f1


def auroc(right, wrong):
    """The chance that a right field scores above a wrong one. A tie counts as half."""
    wrong = sorted(wrong)
    wins = sum(bisect_left(wrong, score) + bisect_right(wrong, score) for score in right) / 2
    return wins / (len(right) * len(wrong))


def _leaves(data, pointer=""):
    """Each scalar by its pointer, in lower case."""
    if not isinstance(data, dict | list):
        return {pointer: data.lower() if isinstance(data, str) else data}
    members = data.items() if isinstance(data, dict) else enumerate(data)
    return {path: leaf for key, item in members for path, leaf in _leaves(item, f"{pointer}/{key}").items()}


def _values(data):
    return {pointer: leaf for pointer, leaf in _leaves(data).items() if leaf is not None}
