from raypath.evaluation.expectation import truth_was_expected, without_expectation


def test_labels_count_as_the_expected_ones_by_their_column_or_by_never_differing():
    same = [{"label": "tumor", "expected_label": "Tumour"}, {"label": "normal", "expected_label": ""}]
    corrected = [*same, {"label": "normal", "expected_label": "tumor"}]
    assert truth_was_expected(same, "label")
    assert not truth_was_expected(corrected, "label")
    assert truth_was_expected(corrected, "expected_label")
    assert not truth_was_expected(same[1:], "label")


def test_only_what_the_expected_label_caused_is_taken_back():
    def unaided(reason):
        core = {"predicted": "a", "expected_label": "b", "decision": "uncertain", "needs_review": True}
        found = without_expectation(core | {"reason": reason})
        return found["decision"], found["needs_review"]

    assert unaided("expected b") == ("a", False)
    assert unaided("expected b; blurred") == ("a", True)
    assert unaided("tie between a and b") == ("uncertain", True)
