from corruptions import attempts


def test_seeded_damage_gets_an_answer(warptrace):
    counts, faults = attempts(warptrace.path, range(300))
    assert faults == []
    assert counts["flip", 2] > 0 and counts["edit_cells", 1] > 0 and counts["edit_cells", 2] > 0
