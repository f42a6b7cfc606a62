import pytest

from raypath.errors import UsageError
from raypath.recipes.load import load_recipe
from raypath.tasks.segment.raters import read_ratings


def read(tmp_path, text):
    (tmp_path / "r.csv").write_text(text)
    return read_ratings(tmp_path / "r.csv", load_recipe("cribriform"))


def test_long_and_wide_tables_say_the_same(tmp_path):
    long = "Slide ID;Region;Pathologist;Label\n007;1;A;Cribriform\n007;1;B;G3\n007;2.0;a.;not cribriform\n007;2;B;\n"
    wide = "Study of 2020\n\nslide_id,region,A,B\n007,1,yes,0.0\n007,2,G4 fused,NA\n"
    assert read(tmp_path, long) == read(tmp_path, wide) == {"007": {"1": {"a": True, "b": False}, "2": {"a": False}}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("slide_id,a\ns,cribiform\n", "no class fits 'cribiform'"),
        ("slide_id,rater,label\ns,a,yes\ns,a,no\n", "row 3: a has rated this region of s differently"),
        ("slide_id,region,a\ns,1,yes\ns,,no\n", "region is empty on only some rows of s"),
        ("slide_id,rater,grade\ns,a,yes\n", "0 raters"),
        ("slide_id,rater,label\ns,a,yes\n,b,no\n", "row 3: slide_id or rater is empty"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(tmp_path, text)
