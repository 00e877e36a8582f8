from edge_tracker.evaluation.report import deduplicate_names


def test_deduplicate_names_avoids_collisions_with_other_names():
    assert deduplicate_names(["a", "b", "a"]) == ["a-1", "b", "a-3"]
    assert len(set(deduplicate_names(["a", "a", "a-1"]))) == 3
