from raypath.runtime.remarks import remark_notes


def test_a_rare_remark_comes_before_one_that_every_slide_has():
    remarks = {f"s{number}": f"Row {number} has no whole core and keeps its number." for number in range(9)}
    remarks["s7"] += " The map has no patient for 2 cores: x01, x02."
    assert remark_notes(remarks | {"fine": ""}) == [
        "s7: The map has no patient for 2 cores: x01, x02.",
        "s0: Row 0 has no whole core and keeps its number. Likewise 8 more slides: s1, s2, s3, ….",
    ]
