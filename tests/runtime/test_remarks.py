from raypath.runtime.remarks import remark_notes


def test_a_rare_remark_comes_before_one_that_every_slide_has():
    remarks = {f"s{number}": f"Row {number} has no whole core and keeps its number." for number in range(9)}
    remarks["s7"] += " The map has no patient for 2 cores: x01, x02."
    assert remark_notes(remarks | {"fine": ""}) == [
        "s7: The map has no patient for 2 cores: x01, x02.",
        "s0: Row 0 has no whole core and keeps its number. Likewise 8 more slides: s1, s2, s3, ….",
    ]


def test_two_remarks_of_one_kind_on_one_slide_are_both_told():
    said = "There is a gap after row 3. There is a gap after row 6."
    assert remark_notes({"a": said}) == [f"a: {said}"]
