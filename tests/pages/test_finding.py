import pytest

from unbraid.explorer.finding import matching

LABELS = [("3", "front", "neutral"), ("101", "front", "smiling"), ("3", "left, up", "smiling")]
ENTRIES = [
    {"name": "a.png", "row": row, "labels": dict(zip(("identity", "pose", "mood"), x, strict=True))}
    for row, x in enumerate(LABELS)
]


@pytest.mark.parametrize(
    ("words", "rows"),
    [
        ("identity: 3, pose: front", [0]),
        ("101, front", [1]),
        ("smile", [1, 2]),
        ("left, up", [2]),
        ("frown", []),
    ],
)
def test_the_picker_finds_what_the_words_mean(words, rows):
    assert [each["row"] for each in matching(ENTRIES, words)] == rows
