import json
from dataclasses import dataclass
from types import SimpleNamespace

import pandas as pd

from phytolens.core.errors import emit_warning
from phytolens.core.spec import ModelSpec
from phytolens.runner.run_record import RunRecord, describe_model
from phytolens.runner.run_result import RunResult


def test_record_contains_warnings_timings_and_terms_of_every_card(recwarn):
    card = "# a\n\n## Terms\n\n**Non-commercial**\nuse.\n\n## Data\n\nx\n\n# b\n## Terms\nCC BY."
    spec = ModelSpec("unet", "class_map", ("a",), card=card)
    model = describe_model(SimpleNamespace(spec=spec, path=None, precision="int8"))
    with RunRecord("job", ["a"], {"size": 1}, model) as record, record.time_stage("masking"):
        emit_warning("assumed")
    emit_warning("after the run")
    run = json.loads(record.to_json(photos=2))
    assert run["model"]["terms"] == "Non-commercial use. CC BY."
    assert run["warnings"] == run["notes"] == ["assumed"]
    assert list(run["timings"]) == ["masking_s", "total_s"]
    assert (run["precision"], run["photos"], run["options"]) == ("int8", 2, {"size": 1})


def test_notebook_display_escapes_user_text():
    @dataclass(frozen=True)
    class Result(RunResult):
        def _load_table(self):
            return pd.DataFrame({"name": ["<img>"] * 50})

        def __str__(self):
            return "<img>"

    html = Result(warnings=["<img>"], failures=["<img>"])._repr_html_()
    assert "<img>" not in html
    assert html.count("&lt;img&gt;") == 13
    assert "50 rows" in html
