"""The renderers of a table, and the files that reports read and write."""

import math
from pathlib import Path

import pytest

from mishear.core.errors import InputError
from mishear.reports.tables.table import Table, as_markdown, as_text
from mishear.run_files.history import read_history, write_history
from mishear.run_files.row_checks import check_rows
from mishear.tests.made_runs import rows


def test_text_tables_share_their_column_widths():
    first, second = Table("Title", [["", "a"], ["long name", "1"]]), Table("", [["b", "100"]])
    assert as_text(first, second) == "Title\n              a\nlong name     1\n\nb           100"


def test_markdown_fills_a_short_row():
    table = Table("Title", [["", "a", "b"], ["*x*", "1"]])
    assert as_markdown(table) == "Title\n\n|  | a | b |\n| --- | --- | --- |\n| *x* | 1 |  |"


def test_a_history_is_rounded_and_an_epoch_may_lack_a_metric(tmp_path):
    write_history(tmp_path, [{"epoch": 1, "loss": 1 / 3}, {"epoch": 2, "val_wer": 0.5}])
    assert (tmp_path / "metrics.csv").read_bytes() == b"epoch,loss,val_wer\r\n1,0.333333,\r\n2,,0.5\r\n"
    assert read_history(tmp_path / "metrics.csv") == [{"epoch": 1, "loss": 0.333333}, {"epoch": 2, "val_wer": 0.5}]


def test_a_row_may_be_unbounded_and_have_a_file_name_that_is_not_unicode():
    odd = "caf\udce9"
    check_rows(rows(math.inf, [1], odd, id=odd, references=[odd], survival={odd: [odd]}, snr_db=3), Path())


@pytest.mark.parametrize(
    "field",
    [{"snr_db": math.nan}, {"steps": "1"}, {"references": None}, {"losses": [1, "a"]}, {"survival": {"a": "b"}}],
)
def test_a_row_with_a_wrong_type_is_refused_by_field(field):
    with pytest.raises(InputError, match=f"row 2 has an impossible {next(iter(field))};"):
        check_rows(rows(0.1, [1]) + rows(math.inf, [1], **field), Path())
